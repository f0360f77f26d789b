"""What a search is given, and what it must offer."""

from collections.abc import Callable
from typing import Protocol, runtime_checkable

import numpy as np

from lindley.arrays import Array
from lindley.model.space import DesignSpace


class Landscape:
    """A noisy function on the unit cube, whose points stand for `copies` designs end to end."""

    def __init__(
        self,
        objective: Callable[[Array, int], Array],
        space: DesignSpace,
        copies: int,
        landmarks: Array,
        work: float,
        patience: float = 1,
    ) -> None:
        self._objective, self.space, self.copies = objective, space, copies
        self.dimension = space.size * copies
        self.landmarks = landmarks  # (n, dimension): points near which the best may lie
        self.work = work  # a multiplier for the number of evaluations
        self.patience = patience  # and a further one for telling close rivals apart
        self.evaluations = 0

    def __call__(self, points: Array, repeats: int = 1) -> Array:
        """The mean of `repeats` noisy values at each point."""
        return np.asarray(self.samples(points, repeats).mean(axis=0))

    def samples(self, points: Array, repeats: int) -> Array:
        """Noisy values (repeats, points). Within a repeat, points share much of their noise."""
        designs, position = np.unique(self.space.from_unit(points), axis=0, return_inverse=True)
        self.evaluations += len(designs)
        return self._objective(designs, repeats)[:, position.ravel()]

    def canonical(self, points: Array) -> Array:
        """One form for points that mean the same, so that averages of good points are good."""
        copies = self.space.in_order(np.clip(points, 0, 1)).reshape(len(points), self.copies, -1)
        order = np.argsort(copies[:, :, :1], axis=1, kind="stable")
        return np.take_along_axis(copies, order, axis=1).reshape(points.shape)


@runtime_checkable
class Search(Protocol):
    def maximize(self, rng: np.random.Generator, landscape: Landscape) -> Array:
        """The best point of the unit cube that it finds."""
