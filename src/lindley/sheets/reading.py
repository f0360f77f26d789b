"""Find a model's columns in a sheet, and read its rows."""

import re
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from lindley.errors import LindleyError, SheetError
from lindley.sheets.columns import Columns
from lindley.sheets.files import MAX_ROWS, Grid, grids
from lindley.sheets.numerals import decimal_marks, number, tidied

_HEADER_WITHIN = 200  # rows


class Row(NamedTuple):
    number: int  # as a spreadsheet shows it
    design: dict[str, Any]
    outcome: Any  # None while it is blank
    id: str | None


def read_sheet(path: Path, columns: Columns, with_outcomes: bool = True) -> list[Row]:
    names = columns.designs.columns + columns.outcomes.columns * with_outcomes
    grid, start = _table(path, names)
    header = grid.rows[start]
    _check_quotes(path, grid, len(header))
    places = _places(header, ["id", *names])
    _check_header(f"{path}, row {start + 1}", header, places, columns)
    place = {name: found[0] for name, found in places.items()}

    body = [
        (n, row + [""] * (len(header) - len(row)))
        for n, row in enumerate(grid.rows[start + 1 :], start + 2)
        if row != header
    ]
    body = [(n, row) for n, row in body if any(tidied(row[place[name]]) for name in names)]
    if len(body) > MAX_ROWS:
        raise SheetError(f"{path} has {len(body):,} rows, and the limit is {MAX_ROWS:,}. Split it.")
    marks = {name: decimal_marks(row[place[name]] for _, row in body) for name in names}
    usual = None if grid.separator == ";" else "."
    readers = {
        name: partial(
            number, in_column=marks[name], in_sheet=set[str]().union(*marks.values()), usual=usual
        )
        for name in names
    }

    rows, width = [], max(index for index, cell in enumerate(header) if tidied(cell)) + 1
    for n, row in body:
        if grid.separator and any(
            map(tidied, row[width if grid.separator == "," else len(header) :])
        ):
            raise SheetError(
                f"{path}, row {n}, has more cells than the header names. If numbers have decimal "
                "commas, save the file with semicolons; otherwise give each column a name."
            )
        values = {}
        for name in names:
            try:
                values[name] = columns.value(name, row[place[name]], readers[name])
            except (ValueError, LindleyError) as error:
                raise SheetError(
                    f"{path}, row {n}, column '{name}': {str(row[place[name]])!r} {error}."
                ) from error
        id = row[place["id"]] if "id" in place else ""
        id = tidied(int(id) if isinstance(id, float) and id.is_integer() else id)
        rows.append(Row(n, columns.design(values), columns.outcome(values), id or None))
    return rows


def _table(path: Path, names: list[str]) -> tuple[Grid, int]:
    """The grid and the row that name most of the model's columns."""
    candidates = [
        (len(_places(row, names)), grid, index)
        for grid in grids(path)
        for index, row in enumerate(grid.rows[:_HEADER_WITHIN])
    ]
    count, grid, index = max(candidates, key=lambda each: each[0], default=(0, Grid([[]]), 0))
    if count < len(names):
        lacking = [name for name in names if name not in _places(grid.rows[index], names)]
        raise SheetError(
            f"{path} has no column named {', '.join(map(repr, lacking[:8]))}. One row must name "
            f"all of {names[:30]}; `lindley ask --sheet` writes such a sheet."
        )
    if len(tabs := {each.tab for found, each, _ in candidates if found == count}) > 1:
        raise SheetError(
            f"The tabs {sorted(map(str, tabs))} of {path} each hold results. Keep one, or save "
            "each as a file."
        )
    return grid, index


def _check_quotes(path: Path, grid: Grid, width: int) -> None:
    """A stray quotation mark makes one cell of the rows that follow it."""

    def holds_a_row(cell: str) -> bool:
        return any(
            line.count(str(grid.separator)) >= width - 1 and re.search(r"\d", line)
            for line in cell.split("\n")[1:]
        )

    swollen = (
        n for n, row in enumerate(grid.rows, 1) if grid.separator and any(map(holds_a_row, row))
    )
    if n := next(swollen, (len(grid.rows) + 1) * grid.is_cut):
        raise SheetError(
            f"{path}, row {n}, opens a quotation mark that it does not close. Remove it."
        )


def _places(header: list[Any], names: list[str]) -> dict[str, list[int]]:
    """A unit in brackets is passed over, and so is case unless it tells two names apart."""
    alike, known = Counter(name.casefold() for name in names), set(names)
    folded = {name.casefold(): name for name in names if alike[name.casefold()] == 1}
    places: dict[str, list[int]] = {}
    for index, cell in enumerate(header):
        for text in tidied(cell), _name_and_unit(cell)[0]:
            if name := text if text in known else folded.get(text.casefold()):
                places.setdefault(name, []).append(index)
                break
    return places


def _name_and_unit(cell: Any) -> tuple[str, str | None]:
    match = re.fullmatch(r"(.+?)\s*(?:\((.*)\)|\[([^\d\]][^\]]*)\])", tidied(cell), re.DOTALL)
    return (match[1], match[2] or match[3]) if match else (tidied(cell), None)


def _check_header(
    where: str, header: list[Any], places: dict[str, list[int]], columns: Columns
) -> None:
    for name, found in places.items():
        if len(found) > 1:
            raise SheetError(
                f"{where}: {len(found)} columns are named '{name}'. Rename all but one."
            )
        given, unit = _name_and_unit(header[found[0]])[1], columns.unit(name)
        if (
            given
            and unit
            and given.casefold().removesuffix("s") != tidied(unit).casefold().removesuffix("s")
        ):
            raise SheetError(
                f"{where}, column '{name}': it is in {given}, and the model's unit is {unit}. "
                "Convert it, or correct the heading."
            )
