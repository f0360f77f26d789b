"""Names for the array types in annotations, and the one sum that every package needs."""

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
