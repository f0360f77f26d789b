"""Maximise a noisy function over a design space. Nothing here knows what the function means."""

from lindley.search.auto import Auto
from lindley.search.protocol import Landscape, Search

__all__ = ["Auto", "Landscape", "Search"]
