"""CSV and workbook files as grids of cells."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from charset_normalizer import from_bytes
from python_calamine import CalamineError, CalamineWorkbook

from lindley.errors import SheetError

MAX_ROWS, MAX_BYTES = 100_000, 50 * 2**20
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # in order: a short file is easily misjudged
_END = "the end"  # an open quotation mark would swallow it
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")


class Grid(NamedTuple):
    rows: list[list[Any]]
    separator: str | None = None  # of a text file
    tab: str | None = None  # of a workbook
    is_cut: bool = False  # by a quotation mark that the row after the last does not close


def grids(path: Path) -> Iterator[Grid]:
    """Each tab of a workbook, or a text file under each separator that it might have."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise SheetError(f"{path} is larger than the limit of {MAX_BYTES >> 20} MB. Split it.")
        if path.suffix.lower() in _WORKBOOKS:
            book = CalamineWorkbook.from_path(path)
            for tab in book.sheet_names:
                yield Grid(book.get_sheet_by_name(tab).to_python(skip_empty_area=False), tab=tab)
            return
        readings = from_bytes(path.read_bytes(), threshold=1, cp_isolation=_ENCODINGS)
        if (
            text := min(readings, key=lambda each: _ENCODINGS.index(each.encoding), default=None)
        ) is None:
            raise SheetError(
                f"{path} is not text. Save it as CSV, or as a workbook whose name ends with .xlsx."
            )
        for separator in ",;\t|":
            yield _split(str(text), separator)
    except (OSError, CalamineError) as error:
        raise SheetError(
            f"{path} cannot be read: {getattr(error, 'strerror', None) or error}. Check the name, "
            "or save it again as CSV or xlsx."
        ) from error


def _split(text: str, separator: str) -> Grid:
    rows: list[list[str]] = []
    reader = csv.reader(
        io.StringIO(text + "\n" + _END, newline=""), delimiter=separator, skipinitialspace=True
    )
    with suppress(csv.Error):
        rows.extend(reader)
    return Grid(rows[:-1], separator, is_cut=rows[-1:] != [[_END]])


def write(path: Path, rows: Sequence[Sequence[Any]]) -> None:
    """Text stays text: no spreadsheet program will run it as a formula."""
    try:
        if path.suffix.lower() == ".xlsx":
            path.write_bytes(_workbook(rows))
        elif path.suffix.lower() == ".csv":
            csv.writer(text := io.StringIO()).writerows(
                [_defused(cell) for cell in row] for row in rows
            )
            path.write_bytes(
                text.getvalue().encode("ascii" if text.getvalue().isascii() else "utf-8-sig")
            )
        else:
            raise SheetError(f"Cannot write {path}. End the name with .csv or .xlsx.")
    except OSError as error:
        raise SheetError(f"Cannot write {path}: {error.strerror}. Choose another place.") from error


def _defused(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and re.match(r"\s*[=+\-@]|[\t\r]", cell) else cell


def _workbook(rows: Sequence[Sequence[Any]]) -> bytes:
    import xlsxwriter  # slow to import, and needed only here

    with xlsxwriter.Workbook(data := io.BytesIO(), {"in_memory": True}) as book:
        sheet = book.add_worksheet()
        for place, row in enumerate(rows):
            for column, cell in enumerate(row):
                if cell is not None and cell == cell:
                    (sheet.write_string if isinstance(cell, str) else sheet.write)(
                        place, column, cell
                    )
    return data.getvalue()
