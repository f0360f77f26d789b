"""Names for the array types in annotations, and two operations that several packages need."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
"""A NumPy array. Values on the host are float64 unless a docstring says otherwise."""

Shape = tuple[int, ...]


def log_sum_exp(logs: Array, axis: int | None = None) -> Array:
    """As SciPy's, without the checks that dominate its time at these sizes."""
    peak = np.max(logs, axis=axis, keepdims=True)
    peak[~np.isfinite(peak)] = 0
    with np.errstate(divide="ignore"):
        total: Array = np.log(np.exp(logs - peak).sum(axis=axis)) + peak.squeeze(axis)
    return total


def distinct_rows(rows: Array) -> tuple[Array, Array]:
    """Where each distinct row first stands, and each row's place among those.

    For a few rows this is several times faster than `np.unique`.
    """
    places: dict[bytes, int] = {}
    position = np.array([places.setdefault(row.tobytes(), len(places)) for row in rows + 0.0], int)
    return np.flatnonzero(np.diff(np.maximum.accumulate(position), prepend=-1)), position
