"""The likelihood of many observations, as a function of the parameters."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from lindley.arrays import Array
from lindley.compiled import across_cores, compiled, padded
from lindley.errors import LindleyError
from lindley.model.experiment import Scorer

# Fixed buffers with a count: no length of record or number of particles compiles anything new.
_OBSERVATIONS = 64
_PARTICLES = 2048


@dataclass(frozen=True)
class RecordLikelihood:
    """Observations that are independent given the parameters."""

    experiment: Scorer
    designs: Array  # (n, k)
    outcomes: Array  # (n, outputs)
    floors: Array | None = None  # (n,): each one's log likelihood as an outlier
    rest: "RecordLikelihood | None" = None  # further observations, with an experiment of their own

    @staticmethod
    def joined(parts: "Sequence[RecordLikelihood]") -> "RecordLikelihood":
        return reduce(lambda rest, part: replace(part, rest=rest), reversed(parts))

    def parts(self) -> "list[RecordLikelihood]":
        """Those that hold observations, each with one experiment."""
        own = [replace(self, rest=None)] if len(self.designs) else []
        return own + (self.rest.parts() if self.rest else [])

    def take(self, rows: slice) -> "RecordLikelihood":
        floors = None if self.floors is None else self.floors[rows]
        return RecordLikelihood(self.experiment, self.designs[rows], self.outcomes[rows], floors)

    def __call__(self, parameters: Array) -> Array:
        """The log likelihood of each row of `parameters`; NaN where the model is invalid."""
        if not self.parts() or not len(parameters):
            return np.zeros(len(parameters))

        def total(start: int) -> Any:
            rows = padded(parameters[start : start + _PARTICLES], _PARTICLES)
            return sum(_total(experiment, rows, *buffers) for experiment, *buffers in self._buffers)

        chunks = across_cores(total, range(0, len(parameters), _PARTICLES))
        return np.concatenate(chunks)[: len(parameters)]

    def invalid(self, parameters: Array) -> LindleyError:
        """The error for one parameter vector whose likelihood is NaN."""
        singles = (
            part.take(slice(row, row + 1))
            for part in self.parts()
            for row in range(len(part.designs))
        )
        one = next((each for each in singles if np.isnan(each(parameters[None])).any()), self)
        return one.experiment.invalid(parameters, one.designs[0])

    @cached_property
    def _buffers(self) -> list[tuple[Any, ...]]:
        buffers = []
        for part in self.parts():
            for start in range(0, len(part.designs), _OBSERVATIONS):
                some = part.take(slice(start, start + _OBSERVATIONS))
                arrays = some.designs, some.outcomes, some.floors
                filled = (None if each is None else padded(each, _OBSERVATIONS) for each in arrays)
                buffers.append((part.experiment, *filled, len(some.designs)))
        return buffers


@compiled
def _total(
    experiment: Scorer,
    parameters: jax.Array,
    designs: jax.Array,
    outcomes: jax.Array,
    floors: jax.Array | None,
    count: int,
) -> Any:
    def add(row: jax.Array, total: jax.Array) -> jax.Array:
        scores = experiment.score(outcomes[row][None], parameters, designs[row])[0]
        if floors is not None:
            scores = jnp.logaddexp(scores, floors[row])
        return total + jnp.where(scores == jnp.inf, jnp.nan, scores)

    return jax.lax.fori_loop(0, count, add, jnp.zeros(len(parameters)))
