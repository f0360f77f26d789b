"""Maximise a noisy function over a design space. Nothing here knows what the function means."""

from lindley.search.auto import Auto
from lindley.search.bayesian import Bayesian
from lindley.search.gradient import Gradient
from lindley.search.grid import Grid, Random
from lindley.search.protocol import Landscape, Search

__all__ = ["Auto", "Bayesian", "Gradient", "Grid", "Landscape", "Random", "Search"]
