"""Information about a target: that about all parameters, less what is left given the target."""

from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import final

import numpy as np

from lindley.arrays import Array
from lindley.belief.conditioning import Conditioner
from lindley.estimators.auto import Auto
from lindley.estimators.estimate import Estimate
from lindley.estimators.protocol import Estimator, Situation
from lindley.model.target import Target

_VALUES = 32  # of the target, for an estimator that is run at each
_KEPT = 89  # values of the target, whose draws a search uses in turn
_SEARCH_REPEATS = 13  # at the least, whenever a search scores designs


@final
@dataclass(frozen=True)
class Targeted:
    estimator: Estimator
    target: Target

    def estimate(self, rng: np.random.Generator, situation: Situation, designs: Array) -> Estimate:
        whole = self.estimator.estimate(rng, situation, designs)
        conditioner = Conditioner(rng, situation.density, self.target)
        if isinstance(self.estimator, Auto):
            left = self.estimator.estimate(rng, _each_its_own(situation, conditioner), designs)
        else:
            each = [
                self.estimator.estimate(rng, _given(situation, conditioner), designs)
                for _ in range(_VALUES)
            ]
            stderr = np.std([one.value for one in each], axis=0, ddof=1) / np.sqrt(_VALUES)
            left = replace(Estimate.mean(each), stderr=stderr)
        return whole.less(left).at_least_zero()

    def objective(
        self, rng: np.random.Generator, situation: Situation
    ) -> Callable[[Array, int], Array]:
        whole = self.estimator.objective(rng, situation)
        conditioner = Conditioner(rng, situation.density, self.target)

        def one_by_one(designs: Array, repeats: int) -> Array:
            objectives = (
                self.estimator.objective(rng, _given(situation, conditioner))
                for _ in range(repeats)
            )
            return np.vstack([each(designs, 1) for each in objectives])

        left: Callable[[Array, int], Array] = one_by_one
        if isinstance(self.estimator, Auto):
            left = self.estimator.objective(rng, _each_its_own(situation, conditioner, _KEPT))

        def values(designs: Array, repeats: int) -> Array:
            # The difference may be small beside either term, so few repeats are each made longer.
            each = -(-_SEARCH_REPEATS // repeats)
            both = whole(designs, each * repeats) - left(designs, each * repeats)
            return np.asarray(both.reshape(repeats, each, -1).mean(axis=1))

        return values


def _each_its_own(situation: Situation, conditioner: Conditioner, kept: int = 0) -> Situation:
    """Conditioning costs far more than scoring, so samples of each size may be `kept` for reuse."""
    samples: dict[int, deque[Array]] = defaultdict(lambda: deque(maxlen=kept))

    def draw(rng: np.random.Generator, count: int) -> Array:
        earlier = samples[count]
        is_full = kept and len(earlier) == kept
        sample = rng.permutation(earlier[0]) if is_full else conditioner.given_a_draw()(rng, count)
        earlier.append(sample)
        return sample

    return replace(
        situation, draw=draw, resample=draw, largest_draw=conditioner.most, is_prior=False
    )


def _given(situation: Situation, conditioner: Conditioner) -> Situation:
    draw = conditioner.given_a_draw()
    return replace(situation, draw=draw, resample=draw, work=situation.work / 4, is_prior=False)
