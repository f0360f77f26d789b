"""Learn a likelihood from a simulator's runs."""

from lindley.surrogates.neural import Neural

__all__ = ["Neural"]
