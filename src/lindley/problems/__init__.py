"""Ready-made models, written with the public interface alone.

Each has a NumPy simulator and, where one exists, a likelihood, which Lindley then uses.
`black_box=True` leaves the likelihood out.
"""

from lindley.problems.spatial import lake
from lindley.problems.thesis import TRUTHS, death, death_series, linear, sir

__all__ = ["TRUTHS", "death", "death_series", "lake", "linear", "sir"]
