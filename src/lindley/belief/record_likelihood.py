"""The likelihood of many observations, as a function of the parameters."""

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


class RecordLikelihood:
    """Independent observations: `designs` (n, k) and `outcomes` (n, outputs)."""

    def __init__(self, experiment: Scorer, designs: Array, outcomes: Array) -> None:
        self.experiment, self.designs, self.outcomes = experiment, designs, outcomes

    def __call__(self, parameters: Array) -> Array:
        """The log likelihood of each row of `parameters`; NaN where the model is invalid."""
        if not len(self.designs) or not len(parameters):
            return np.zeros(len(parameters))
        buffers = [
            (padded(designs, _OBSERVATIONS), padded(outcomes, _OBSERVATIONS), len(designs))
            for start in range(0, len(self.designs), _OBSERVATIONS)
            for designs in [self.designs[start : start + _OBSERVATIONS]]
            for outcomes in [self.outcomes[start : start + _OBSERVATIONS]]
        ]

        def total(start: int) -> Any:
            rows = padded(parameters[start : start + _PARTICLES], _PARTICLES)
            return sum(_total(self.experiment, rows, *buffer) for buffer in buffers)

        chunks = across_cores(total, range(0, len(parameters), _PARTICLES))
        return np.concatenate(chunks)[: len(parameters)]

    def invalid(self, parameters: Array) -> LindleyError:
        """The error for one parameter vector whose likelihood is NaN."""
        for row in range(len(self.designs)):
            one = RecordLikelihood(self.experiment, self.designs[[row]], self.outcomes[[row]])
            if np.isnan(one(parameters[None])).any():
                break
        return self.experiment.invalid(parameters, self.designs[row])


@compiled
def _total(
    experiment: Scorer,
    parameters: jax.Array,
    designs: jax.Array,
    outcomes: jax.Array,
    count: int,
) -> Any:
    def add(row: jax.Array, total: jax.Array) -> jax.Array:
        scores = experiment.score(outcomes[row][None], parameters, designs[row])[0]
        return total + jnp.where(scores == jnp.inf, jnp.nan, scores)

    return jax.lax.fori_loop(0, count, add, jnp.zeros(len(parameters)))
