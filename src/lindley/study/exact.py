"""Inference with the user's own likelihood."""

from collections.abc import Sequence
from typing import NamedTuple, final

import numpy as np

from lindley.arrays import Array
from lindley.belief.particles import Belief
from lindley.belief.record_likelihood import RecordLikelihood
from lindley.belief.scouts import Scouts, watched
from lindley.belief.tempering import Unreachable
from lindley.belief.updating import update
from lindley.errors import OutcomeError
from lindley.model.experiment import Experiment
from lindley.model.likelihood import Likelihood
from lindley.model.model import Model
from lindley.model.outcomes import as_outcome, flattened
from lindley.study import archive
from lindley.study.options import Options
from lindley.study.record import Observation
from lindley.study.scored import Scored
from lindley.study.store import Store

_PARTICLES = 8192
_CACHE = "exact-1"  # the number goes up whenever `_Snapshot` changes shape
_SAVE_EVERY = 16


class _Snapshot(NamedTuple):
    taken: int  # observations
    belief: Belief
    scouts: Scouts
    designs: Array
    outcomes: Array


@final
class Exact(Scored):
    def __init__(
        self, model: Model, likelihood: Likelihood, options: Options, store: Store | None
    ) -> None:
        super().__init__(model, options, store)
        self._experiment, self._layout = likelihood, likelihood.function.outcomes
        self._present: _Snapshot | None = None
        self._vetted: tuple[Observation, _Snapshot] | None = None

    def follow(self, record: Sequence[Observation]) -> None:
        if self._present is None:
            self._present = self._restored(record)
        for observation in record[self._state.taken :]:
            before = self._state
            if (
                self._vetted
                and self._vetted[0] is observation
                and self._vetted[1].taken == before.taken + 1
            ):
                after = self._vetted[1]
            else:
                after = self._after(observation)
            self._present = after
            # Reweighting is quick to replay, so particles are saved mainly when they have moved.
            moved = after.belief.points is not before.belief.points
            if self._store and (moved or after.taken % _SAVE_EVERY == 1):
                self._store.cache(_CACHE, archive.dumps(after))

    def vet(self, record: Sequence[Observation], new: Observation) -> None:
        self.follow(record)
        self._vetted = new, self._after(new)

    def prepare(self) -> None:
        blank = np.zeros((1, self.model.space.size)), np.zeros((1, self._layout.size))
        RecordLikelihood(self._experiment, *blank)(self.belief().points.values[:1])

    def belief(self) -> Belief:
        return self._state.belief

    def likelihood(self) -> RecordLikelihood:
        return RecordLikelihood(self._experiment, self._state.designs, self._state.outcomes)

    def members(self) -> tuple[Sequence[Experiment], int]:
        return [self._experiment], self._layout.size

    @property
    def told_designs(self) -> Array:
        return self._state.designs

    @property
    def _state(self) -> _Snapshot:
        if self._present is None:
            belief = self._prior_belief(_PARTICLES)
            self._present = _Snapshot(0, belief, Scouts.of(belief), *self._rows([]))
        return self._present

    def _after(self, observation: Observation) -> _Snapshot:
        state, (designs, outcomes) = self._state, self._rows([observation])
        new = RecordLikelihood(self._experiment, designs, outcomes)
        rng = self._stream("tell", state.taken)
        try:
            belief = update(rng, state.belief, self.model.prior, self.likelihood(), new)
        except Unreachable:
            raise OutcomeError(
                f"The outcome {observation} is impossible under the likelihood, or as good as "
                "impossible, given the prior and the earlier observations. Check the value and its "
                "units; if it is right, widen the prior or allow for more noise."
            ) from None
        told = np.vstack([state.designs, designs]), np.vstack([state.outcomes, outcomes])
        moved = belief.points is not state.belief.points
        scouts = state.scouts.joined(rng, state.belief) if moved else state.scouts
        record = RecordLikelihood(self._experiment, *told)
        scouts, belief = watched(rng, scouts, belief, self.model.prior, record, new)
        return _Snapshot(state.taken + 1, belief, scouts, *told)

    def _rows(self, record: Sequence[Observation]) -> tuple[Array, Array]:
        designs, outcomes = (
            [np.empty((0, self.model.space.size))],
            [np.empty((0, self._layout.size))],
        )
        for observation in record:
            rows = np.array([flattened(as_outcome(y), self._layout) for y in observation.results()])
            if not np.isfinite(rows).all():
                raise OutcomeError(
                    f"The outcome {observation} is not finite, and a likelihood gives only "
                    "numbers. Tell the measured values, or model failure as an outcome of 0 or 1."
                )
            designs.append(observation.design_rows(self.model))
            outcomes.append(rows)
        return np.vstack(designs), np.vstack(outcomes)

    def _restored(self, record: Sequence[Observation]) -> _Snapshot | None:
        """The saved particles, if the model still gives them the values and densities it did."""
        saved = self._cached(_CACHE, _Snapshot)
        if not self._store or saved is None or saved.taken > len(record):
            return None
        designs, outcomes = self._rows(record[: saved.taken])
        probes = np.flatnonzero(np.isfinite(saved.belief.log_weights))[:2048]
        points = saved.belief.points.take(probes)
        if points.coordinates.shape[1] == self.model.prior.dimension:
            now = self.model.prior.at(points.coordinates)
            scores = RecordLikelihood(self._experiment, designs, outcomes)(now.values)
            pairs = [*zip(now, points, strict=True), (scores, saved.belief.log_likelihood[probes])]
            if all(
                a.shape == b.shape and np.allclose(a, b, rtol=1e-12, atol=1e-6) for a, b in pairs
            ):
                return saved._replace(designs=designs, outcomes=outcomes)
        self._store.forget(_CACHE)
        self._notice_change()
        return None
