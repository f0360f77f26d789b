"""What a formula shows that its stored value does not: that it is a total, or has no input yet."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from lindley.sheets.cells import Quantity, Unusable

Place = tuple[int, int]
"""A cell's row and column, counted from zero."""

_CELL = r"\$?([A-Z]{1,3})\$?(\d+)"
# On the formula's own tab, as Excel and OpenDocument write it: B2:B4 or [.B2:.B4].
_REFERENCE = re.compile(rf"(?:(?<=\[\.)|(?<![\w.!:$])){_CELL}(?::\.?{_CELL})?(?![\w(!])")
_TEXT = re.compile(r""""[^"]*"|'[^']*'""")
_TABLE_TOTAL = re.compile(r"SUBTOTAL\(\d+, ?\w*\[[^@#\[.]")
_ALLOWS_BLANKS = re.compile(r"\b(IF|IS|SUM|AVERAGE|COUNT|MEDIAN|MIN|MAX|STDEV|VAR|GEOMEAN)[\w.]*\(")


class _Premature(Unusable):
    """Other formulas that use it have no input either."""


def mark_formulas(rows: list[list[Any]], formulas: Mapping[Place, str]) -> None:
    """Put an `Unusable` in `rows` for each number that a formula gives but no one has measured."""
    waiting = {
        place: _TEXT.sub("x", formula)
        for place, formula in formulas.items()
        if isinstance(rows[place[0]][place[1]], int | float | Quantity)
    }
    while faults := {
        place: fault
        for place, formula in waiting.items()
        if (fault := _fault(rows[place[0]], place, formula, formulas[place]))
    }:
        for (row, column), fault in faults.items():
            rows[row][column] = fault
            del waiting[row, column]


def _fault(cells: list[Any], place: Place, formula: str, shown: str) -> Unusable | None:
    (row, column), references = place, list(_references(formula))
    if _TABLE_TOTAL.search(formula) or any(
        len(rows) > 1 and rows[-1] < row and columns == range(column, column + 1)
        for rows, columns in references
    ):
        return Unusable(
            shown,
            "summarises the cells above it. If the row is a summary, delete it, or call it Total "
            "and put an empty row above it; if it is an observation, write the value in its place",
        )
    lacking = [
        all(each == "" or isinstance(each, _Premature) for each in cells[at.start : at.stop])
        for rows, at in references
        if rows == range(row, row + 1)
    ]
    if any(lacking) and (all(lacking) or not _ALLOWS_BLANKS.search(formula)):
        return _Premature(
            shown,
            "is worked out from an empty cell in its row. If there is no result yet, clear the "
            'formula or have it give "", as =IF(C2="","",…) does; if empty means 0, write 0 there',
        )
    return None


def _references(formula: str) -> Iterator[tuple[range, range]]:
    """The rows and the columns of each cell or block that `formula` names."""
    for first_column, first_row, last_column, last_row in _REFERENCE.findall(formula):
        top, bottom = sorted(map(int, (first_row, last_row or first_row)))
        left, right = sorted(map(_column, (first_column, last_column or first_column)))
        yield range(top - 1, bottom), range(left - 1, right)


def _column(letters: str) -> int:
    return sum((ord(each) - ord("A") + 1) * 26**power for power, each in enumerate(letters[::-1]))
