"""Active learning: which items of a pool to label, from a model's predictive draws.

For classification, `draws` (items, draws, classes) holds class probabilities. For regression,
`draws` (items, draws) holds predicted means, and `noise` their standard deviations: a number, or an
array that broadcasts to that shape. A draw is one member of an ensemble or one posterior sample,
and must be the same one for every item.
"""

from lindley.active.scores import bald, batch_bald, epig

__all__ = ["bald", "batch_bald", "epig"]
