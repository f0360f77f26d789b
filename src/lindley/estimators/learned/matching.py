"""A critic that starts from the log ratio of a joint Gaussian."""

from functools import partial
from typing import NamedTuple, final

import numpy as np

from lindley.arrays import Array
from lindley.compiled import in_chunks
from lindley.estimators.learned.student import Lesson, Student
from lindley.estimators.learned.warp import Warp
from lindley.networks.critic import Critic, Guess, Tower, apply, factors, grouped
from lindley.networks.training import Loss
from lindley.networks.whitening import Whitening
from lindley.surrogates.inputs import softened


class Base(NamedTuple):
    """Each field has the outcome's side first, and then the parameters'."""

    whitenings: list[Whitening]
    guesses: list[Guess]


@final
class Matching(Student):
    batch = 1

    def __init__(self, rng: np.random.Generator, lessons: list[Lesson], loss: Loss) -> None:
        sides = [list(side) for side in zip(*map(_sides, lessons), strict=True)]
        self._warps = [Warp.fit(side, (side[0] % 1 == 0).all(axis=0)) for side in sides]
        widths, context = [side[0].shape[1] for side in sides], len(lessons[0].context)
        towers = [Tower.initial(rng, width + context, min(widths)) for width in widths]
        self.network, self.loss = Critic(*towers), loss

    def base(self, lesson: Lesson) -> Base:
        warped = [warp(side) for warp, side in zip(self._warps, _sides(lesson), strict=True)]
        return Base([Whitening.fit(side) for side in warped], Guess.pair(warped[0], warped[1]))

    def rows(self, base: Base, lesson: Lesson) -> Array:
        return grouped(np.hstack([self._columns(base, lesson, side) for side in (0, 1)]))

    def factor(self, base: Base, lesson: Lesson, side: int) -> Array:
        """The scores are the outcomes' factor (side 0) times the parameters' (side 1)."""
        tower = (self.network.outcomes, self.network.parameters)[side]
        rows = self._columns(base, lesson, side).astype(np.float32)
        results = in_chunks(partial(apply, tower), 1024, rows)
        return np.asarray(factors(results.astype(float), side))

    def _columns(self, base: Base, lesson: Lesson, side: int) -> Array:
        warped = self._warps[side](_sides(lesson)[side])
        features = lesson.with_context(softened(base.whitenings[side](warped)))
        return np.hstack([features, base.guesses[side](warped)])


def _sides(lesson: Lesson) -> tuple[Array, Array]:
    return lesson.inputs(), lesson.points.coordinates
