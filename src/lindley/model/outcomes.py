"""What an experiment gives: named numbers, or a failure."""

import enum
from collections.abc import Mapping
from typing import Any, Final

import numpy as np

from lindley.arrays import Array
from lindley.errors import OutcomeError
from lindley.model.layout import Layout, numbers


class Failure(enum.Enum):
    """The type of `ly.Failed`."""

    FAILED = "Failed"

    def __repr__(self) -> str:
        return "Failed"

    __str__ = __repr__


Failed: Final = Failure.FAILED
"""The outcome of an experiment that ran but gave no result. A simulator returns NaN for it."""

Outcome = dict[str, Array] | Failure


def named(result: Any) -> Mapping[str, Any]:
    """An outcome that is not a dict is called `y`."""
    return result if isinstance(result, Mapping) else {"y": result}


def as_outcome(result: Any) -> Outcome:
    """Named arrays from what a simulator returned or a user told. They may still hold NaN."""
    parts = named(result)
    if any(value is Failed for value in parts.values()):
        return Failed
    outcome = {}
    for name, value in parts.items():
        array = numbers(value)
        if array is None:
            raise OutcomeError(
                f"The outcome '{name}' is {value!r}. Give a number or an array of numbers; "
                "code categories as 0, 1, 2."
            )
        outcome[name] = array
    return outcome


def flattened(outcome: Outcome, layout: Layout) -> Array:
    """One row of numbers. A failure is a row of NaN."""
    if outcome is Failed:
        return np.full(layout.size, np.nan)
    if set(outcome) != set(layout.shapes):
        raise OutcomeError(
            f"The outcome has the names {list(outcome)}, but the model's outcomes are "
            f"{list(layout.shapes)}. Give a dict with exactly those keys."
        )
    for name, shape in layout.shapes.items():
        if outcome[name].shape != shape:
            raise OutcomeError(
                f"The outcome '{name}' has shape {outcome[name].shape}, but the model's has shape "
                f"{shape}. Give that shape; if lengths vary, reduce them with summary=."
            )
    return layout.pack(outcome)
