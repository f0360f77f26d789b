"""Notice when a mode that the particles lost has come back."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from lindley.arrays import Array
from lindley.belief.particles import Belief
from lindley.belief.record_likelihood import RecordLikelihood
from lindley.belief.tempering import Unreachable
from lindley.belief.updating import update
from lindley.model.prior import Points, Prior

_SCOUTS = 2048


class Scouts(NamedTuple):
    """Particles of earlier beliefs, which stay where they were."""

    points: Points
    log_likelihood: Array  # of the whole record

    @staticmethod
    def of(belief: Belief) -> "Scouts":
        kept = np.arange(0, len(belief), -(-len(belief) // _SCOUTS))
        return Scouts(belief.points.take(kept), belief.log_likelihood[kept])

    def joined(self, rng: np.random.Generator, belief: Belief) -> "Scouts":
        """With a few replaced by particles of a belief that is about to be resampled."""
        places = rng.permutation(len(self.log_likelihood))[: _SCOUTS // 16]
        chosen = rng.permutation(len(belief))[: len(places)]
        fields = [field.copy() for field in (*self.points, self.log_likelihood)]
        for field, source in zip(fields, (*belief.points, belief.log_likelihood), strict=True):
            field[places] = source[chosen]
        return Scouts(Points(*fields[:-1]), fields[-1])


def watched(
    rng: np.random.Generator,
    scouts: Scouts,
    belief: Belief,
    prior: Prior,
    record: RecordLikelihood,
    new: RecordLikelihood,
) -> tuple[Scouts, Belief]:
    """Score `new` at the scouts. If one now beats every particle, start again from the prior."""
    scores = scouts.log_likelihood + np.nan_to_num(
        new(scouts.points.values), nan=-np.inf, neginf=-np.inf
    )
    best = np.max(belief.points.log_prior + belief.log_likelihood)
    if (ahead := scouts.points.log_prior + scores > best + 0.5).any():
        nothing = record.take(slice(0))
        with suppress(Unreachable):
            again = update(rng, Belief.from_prior(prior, rng, len(belief)), prior, nothing, record)
            belief = again if again.log_evidence > belief.log_evidence - 0.5 else belief
        scores = np.where(ahead, -np.inf, scores)  # so that none raises the same alarm twice
    return Scouts(scouts.points, scores), belief
