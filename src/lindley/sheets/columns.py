"""A model's designs and outcomes as one row of named cells."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from lindley.model.layout import Layout, column_name, split_column
from lindley.model.model import Model
from lindley.model.outcomes import Above, Below, Failed, unnamed
from lindley.model.variables import Choice
from lindley.sheets.numerals import tidied

Reader = Callable[[str], float]
"""Reads a number, or raises ValueError with the cause."""

_MISSING = {
    "",
    "na",
    "n/a",
    "#n/a",
    "nan",
    "none",
    "null",
    "missing",
    "-",
    "\N{EN DASH}",
    "\N{EM DASH}",
}
_TRUTHS = {"true": 1, "yes": 1, "false": 0, "no": 0}


class Columns:
    def __init__(self, model: Model, outcomes: Layout) -> None:
        self._variables, self._may_be_shorter = model.space.variables, bool(model.summary)
        self.designs, self.outcomes = (
            Layout({name: model.copies + shape for name, shape in each.shapes.items()})
            for each in (model.space.layout, outcomes)
        )
        self._outcome_columns, self._units = self.outcomes.columns, model.space.units

    def unit(self, column: str) -> str | None:
        return self._units.get(split_column(column)[0])

    def is_label(self, column: str) -> bool:
        variable = self._variables.get(split_column(column)[0])
        return isinstance(variable, Choice) and not variable.numeric

    def value(self, column: str, cell: Any, read: Reader) -> Any:
        """None for an outcome that is missing. Raises ValueError, with the cause."""
        text, variable = tidied(cell), self._variables.get(split_column(column)[0])
        if isinstance(variable, Choice) and not variable.numeric:
            return _label(variable, cell)
        if isinstance(cell, int | float):
            return _whole_if_it_is(float(cell))
        if variable is not None:
            if not text:
                raise ValueError("is empty. Give the setting that was used")
            return _whole_if_it_is(read(text))
        if text.lower() in _MISSING:
            return None
        if text.lower() in ("failed", *_TRUTHS):
            return _TRUTHS.get(text.lower(), Failed)
        if text[0] in "<>":
            return (Below if text[0] == "<" else Above)(read(text[1:].strip()))
        return _whole_if_it_is(read(text))

    def design(self, values: Mapping[str, Any]) -> dict[str, Any]:
        return _arrays(self.designs, values)

    def outcome(self, values: Mapping[str, Any]) -> Any:
        """None if all of it is missing."""
        entries = [values.get(column) for column in self._outcome_columns]
        if all(each is None or each is Failed for each in entries):
            return Failed if Failed in entries else None
        parts = _arrays(self.outcomes, values)
        for part in parts.values() if self._may_be_shorter else ():
            while isinstance(part, list) and part and part[-1] is None:
                part.pop()
        return unnamed(parts)

    def cells(self, design: Mapping[str, Any]) -> list[Any]:
        """The inverse of `design`."""
        cells = []
        for name, shape in self.designs.shapes.items():
            for index in np.ndindex(shape):
                entry = np.asarray(design[name], object)[index] if shape else design[name]
                if isinstance(entry, float):  # with no more digits than a spreadsheet keeps
                    entry = (
                        entry
                        if isinstance(self._variables[name], Choice)
                        else float(f"{entry:.10g}")
                    )
                cells.append(entry if isinstance(entry, int | float) else str(entry))
        return cells


def _arrays(layout: Layout, values: Mapping[str, Any]) -> dict[str, Any]:
    def nested(name: str, shape: tuple[int, ...], index: tuple[int, ...]) -> Any:
        if len(index) == len(shape):
            return values.get(column_name(name, index))
        return [nested(name, shape, (*index, each)) for each in range(shape[len(index)])]

    return {name: nested(name, shape, ()) for name, shape in layout.shapes.items()}


def _whole_if_it_is(value: float) -> float:
    return int(value) if value.is_integer() and abs(value) < 2**53 else value


def _label(choice: Choice, cell: Any) -> Any:
    """A spreadsheet may have changed its case, or made a number of it."""

    def as_number(label: Any) -> Any:
        with suppress(ValueError):
            return float(tidied(label))
        return tidied(label)

    views: list[Callable[[Any], Any]] = [
        str,
        tidied,
        lambda label: tidied(label).casefold(),
        as_number,
    ]
    for view in views:
        if len(found := [label for label in choice.values if view(label) == view(cell)]) == 1:
            return found[0]
    raise ValueError(f"is not a known value. Use one of {list(choice.values)}")
