"""Learn a likelihood, or a likelihood ratio, from a simulator's runs."""

from lindley.surrogates.abc import ABC
from lindley.surrogates.lfire import LFIRE
from lindley.surrogates.neural import Neural
from lindley.surrogates.pointwise import Pointwise
from lindley.surrogates.synthetic import Synthetic

__all__ = ["ABC", "LFIRE", "Neural", "Pointwise", "Synthetic"]
