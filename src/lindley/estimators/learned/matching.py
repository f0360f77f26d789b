"""A critic that starts from the log ratio of a joint Gaussian."""

from functools import partial
from typing import NamedTuple, final

import numpy as np

from lindley.arrays import Array
from lindley.compiled import in_chunks
from lindley.estimators.learned.scales import Warp, Whitening
from lindley.estimators.learned.student import Lesson, Student
from lindley.networks.critic import Critic, Tower, apply, factors, grouped
from lindley.networks.training import Loss
from lindley.surrogates.inputs import softened

_FREE = 6  # dimensions of the embedding that the Gaussian leaves to the network


class Base(NamedTuple):
    """Each field has the outcome's side first, and then the parameters'."""

    whitenings: list[Whitening]
    variates: list[Array]  # of a canonical correlation analysis
    correlations: Array


@final
class Matching(Student):
    batch = 1

    def __init__(self, rng: np.random.Generator, lessons: list[Lesson], loss: Loss) -> None:
        sides = [list(side) for side in zip(*map(_sides, lessons), strict=True)]
        self._warps = [Warp.fit(side, (side[0] % 1 == 0).all(axis=0)) for side in sides]
        widths, context = [side[0].shape[1] for side in sides], len(lessons[0].context)
        towers = [Tower.initial(rng, width + context, min(widths) + _FREE) for width in widths]
        self.network, self.loss = Critic(*towers), loss

    def base(self, lesson: Lesson) -> Base:
        warped = [warp(side) for warp, side in zip(self._warps, _sides(lesson), strict=True)]
        whitenings = [Whitening.fit(side) for side in warped]
        cross = whitenings[0](warped[0]).T @ whitenings[1](warped[1]) / len(warped[0])
        left, correlations, right = np.linalg.svd(cross, full_matrices=False)
        # Sharper than this, single precision would lose the differences in training.
        return Base(whitenings, [left, right.T], np.minimum(correlations, 1 - 1e-6))

    def rows(self, base: Base, lesson: Lesson) -> Array:
        return grouped(np.hstack([self._columns(base, lesson, side) for side in (0, 1)]))

    def factor(self, base: Base, lesson: Lesson, side: int) -> Array:
        """The scores are the outcomes' factor (side 0) times the parameters' (side 1)."""
        tower = (self.network.outcomes, self.network.parameters)[side]
        rows = self._columns(base, lesson, side).astype(np.float32)
        results = in_chunks(partial(apply, tower), 1024, rows)
        return np.asarray(factors(results.astype(float), side))

    def _columns(self, base: Base, lesson: Lesson, side: int) -> Array:
        white = base.whitenings[side](self._warps[side](_sides(lesson)[side]))
        variates, left = white @ base.variates[side], 1 - base.correlations**2
        guess = np.zeros((len(white), len(left) + _FREE + 1))
        guess[:, : len(left)] = variates * base.correlations**side / np.sqrt(left)
        if side == 0:
            guess[:, -1] = (np.square(variates).sum(axis=1) - np.log(left).sum()) / 2
        return np.hstack([lesson.with_context(softened(white)), guess])


def _sides(lesson: Lesson) -> tuple[Array, Array]:
    return lesson.inputs(), lesson.points.coordinates
