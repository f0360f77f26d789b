"""Names for the array types in annotations."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
"""A NumPy array. Values on the host are float64 unless a docstring says otherwise."""

Shape = tuple[int, ...]
