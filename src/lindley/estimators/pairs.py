"""The pair kernel: score every outcome against every particle, in chunks of a fixed size."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from lindley.arrays import Array
from lindley.compiled import as_key, compiled, padded
from lindley.errors import LindleyError
from lindley.model.experiment import Experiment
from lindley.seeds import key_data

CHUNK = 1024
"""Particles per call. One compiled program then serves any sample size in constant memory."""
DESIGNS = 16
"""The most designs per call. Fewer cost less: the loop over them has a count."""


class PairSums(NamedTuple):
    """For each (design, outcome), sums over particles of e = exp(log likelihood - peak)."""

    peak: Array
    mass: Array  # the sum of e
    moment: Array  # the sum of e log e
    square: Array  # the sum of e squared
    own: Array  # the log likelihood of the particle that gave the outcome, which the sums omit

    def merged(self, other: "PairSums") -> "PairSums":
        peak = np.maximum(self.peak, other.peak)
        first, second = self._rebased(peak), other._rebased(peak)
        mass, moment, square = (a + b for a, b in zip(first, second, strict=True))
        return PairSums(peak, mass, moment, square, np.maximum(self.own, other.own))

    def with_own(self) -> "PairSums":
        """The sums over all particles."""
        one = np.isfinite(self.own).astype(float)
        return self.merged(PairSums(np.maximum(self.own, _LOWEST), one, 0 * one, one, self.own))

    def _rebased(self, peak: Array) -> tuple[Array, Array, Array]:
        shift = self.peak - peak
        factor = np.exp(shift)
        return (
            self.mass * factor,
            (self.moment + shift * self.mass) * factor,
            self.square * factor**2,
        )


_LOWEST = -1e30  # stands for the peak of impossible outcomes, so that differences stay finite


def pair_sums(
    experiment: Experiment, particles: Array, designs: Array, outcomes: Array, owners: Array
) -> PairSums:
    """Sums for `outcomes` (designs, g, outputs), drawn by the particles `owners` (-1 for none).

    The number of particles is a multiple of `CHUNK`, and of designs at most `DESIGNS`.
    """
    count, total = len(designs), None
    fixed = [padded(array, DESIGNS) for array in (designs, outcomes, owners)]
    for start in range(0, len(particles), CHUNK):
        chunk = particles[start : start + CHUNK]
        sums = PairSums(
            *_sums(experiment, chunk, *fixed[:2], fixed[2] - start, count)[:count].swapaxes(0, 1)
        )
        if (invalid := np.isnan(sums.mass + np.exp(np.minimum(sums.own, 0))).any(axis=1)).any():
            raise _blame(experiment, chunk, designs[invalid.argmax()], outcomes[invalid.argmax()])
        total = sums if total is None else total.merged(sums)
    if total is None:
        raise ValueError("There are no particles.")
    return total


def sample_outcomes(
    rng: np.random.Generator, experiment: Experiment, particles: Array, designs: Array, chunk: int
) -> Array:
    """An outcome for each design and particle (designs, m, outputs), on common random numbers."""
    fixed, count = padded(designs, DESIGNS), len(designs)
    chunks = [
        _sample(experiment, key_data(rng), particles[start : start + chunk], fixed, count)[:count]
        for start in range(0, len(particles), chunk)
    ]
    return np.concatenate(chunks, axis=1)


def _for_each_design(function: Any, count: int) -> Any:
    one = jax.eval_shape(function, 0)

    def fill(index: jax.Array, results: jax.Array) -> jax.Array:
        return results.at[index].set(function(index))

    return jax.lax.fori_loop(0, count, fill, jnp.zeros((DESIGNS, *one.shape), one.dtype))


@compiled
def _sums(
    experiment: Experiment,
    particles: jax.Array,
    designs: jax.Array,
    outcomes: jax.Array,
    owners: jax.Array,
    count: int,
) -> Any:
    def one(index: jax.Array, results: jax.Array) -> jax.Array:
        scores = experiment.score(outcomes[index], particles, designs[index])
        owner = owners[index]
        here = (owner >= 0) & (owner < len(particles))
        own = scores[jnp.arange(len(scores)), jnp.clip(owner, 0, len(particles) - 1)]
        others = jnp.where(owner[:, None] == jnp.arange(len(particles)), -jnp.inf, scores)
        peak = jnp.maximum(others.max(axis=1), _LOWEST)
        # Large terms have cancelled by now, so single precision is enough, and twice as fast.
        logs = jnp.maximum((others - peak[:, None]).astype(jnp.float32), -200)
        terms = jnp.exp(logs)
        sums = [terms.sum(axis=1), (terms * logs).sum(axis=1), (terms * terms).sum(axis=1)]
        return results.at[index].set(jnp.stack([peak, *sums, jnp.where(here, own, -jnp.inf)]))

    return jax.lax.fori_loop(0, count, one, jnp.zeros((DESIGNS, 5, outcomes.shape[1])))


@compiled
def _sample(
    experiment: Experiment, words: jax.Array, particles: jax.Array, designs: jax.Array, count: int
) -> Any:
    return _for_each_design(
        lambda i: experiment.sample(as_key(words), particles, designs[i]), count
    )


def _blame(
    experiment: Experiment, particles: Array, design: Array, outcomes: Array
) -> LindleyError:
    scores = compiled(type(experiment).score)(experiment, outcomes, particles, design)
    invalid = np.isnan(scores) | (scores == np.inf)
    return experiment.invalid(particles[invalid.sum(axis=0).argmax()], design)
