"""The pair kernel: score every outcome against every particle, in chunks of a fixed size.

Programs take fixed buffers and counts. One compilation then serves any number of designs and
particles, in memory that depends on neither.
"""

from functools import reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from lindley.arrays import Array
from lindley.compiled import as_key, compiled, padded
from lindley.errors import LindleyError
from lindley.model.experiment import Experiment
from lindley.seeds import key_data

CHUNK = 256
"""Particles scored at once. Numbers of particles are multiples of it."""
DESIGNS = 16
"""The most designs in one call."""
_PARTICLES = 16 * CHUNK  # in one call
_LOWEST = -1e30  # stands for the peak of impossible outcomes, so that differences stay finite


class PairSums(NamedTuple):
    """For each outcome, sums over particles of e = exp(log likelihood - peak). NumPy or JAX."""

    peak: Any
    mass: Any  # the sum of e
    moment: Any  # the sum of e log e
    square: Any  # the sum of e squared
    own: Any  # the log likelihood of the particle that gave the outcome, which the sums omit

    def merged(self, other: "PairSums") -> "PairSums":
        xp = self.peak.__array_namespace__()
        peak = xp.maximum(self.peak, other.peak)
        first, second = self._rebased(peak), other._rebased(peak)
        mass, moment, square = (a + b for a, b in zip(first, second, strict=True))
        return PairSums(peak, mass, moment, square, xp.maximum(self.own, other.own))

    def with_own(self) -> "PairSums":
        """The sums over all particles."""
        one = np.isfinite(self.own).astype(float)
        return self.merged(PairSums(np.maximum(self.own, _LOWEST), one, 0 * one, one, self.own))

    def _rebased(self, peak: Any) -> tuple[Any, Any, Any]:
        shift = self.peak - peak
        factor = shift.__array_namespace__().exp(shift)
        return (
            self.mass * factor,
            (self.moment + shift * self.mass) * factor,
            self.square * factor**2,
        )


def pair_sums(
    experiment: Experiment, particles: Array, designs: Array, outcomes: Array, owners: Array
) -> PairSums:
    """Sums for `outcomes` (designs, g, outputs), drawn by the particles `owners` (-1 for none)."""
    count, parts = len(designs), []
    fixed = [padded(array, DESIGNS) for array in (designs, outcomes, owners)]
    for start in range(0, len(particles), _PARTICLES):
        some = particles[start : start + _PARTICLES]
        buffers = padded(some, _PARTICLES), *fixed[:2], fixed[2] - start
        sums = PairSums(*_sums(experiment, *buffers, count, len(some) // CHUNK)[:, :count])
        if (invalid := (np.isnan(sums.mass) | np.isnan(sums.own)).any(axis=1)).any():
            raise _blame(experiment, some, designs[invalid.argmax()], outcomes[invalid.argmax()])
        parts.append(sums)
    return reduce(PairSums.merged, parts)


def sample_outcomes(
    rng: np.random.Generator, experiment: Experiment, particles: Array, designs: Array
) -> Array:
    """An outcome for each design and particle (designs, m, outputs), on common random numbers."""
    fixed, count, parts = padded(designs, DESIGNS), len(designs), []
    # A program's result has room for one chunk of each design, or for more chunks of fewer.
    step = DESIGNS // count * CHUNK
    for start in range(0, len(particles), step):
        some = particles[start : start + step]
        chunks = len(some) // CHUNK
        drawn = _sample(experiment, key_data(rng), padded(some, _PARTICLES), fixed, count, chunks)
        parts.append(drawn[: count * chunks].reshape(count, len(some), -1))
    return np.concatenate(parts, axis=1)


def _chunk(particles: jax.Array, index: jax.Array) -> jax.Array:
    return jax.lax.dynamic_slice_in_dim(particles, index * CHUNK, CHUNK)


@compiled
def _sums(
    experiment: Experiment,
    particles: jax.Array,
    designs: jax.Array,
    outcomes: jax.Array,
    owners: jax.Array,
    count: int,
    chunks: int,
) -> Any:
    def add(task: jax.Array, totals: jax.Array) -> jax.Array:
        design, chunk = jnp.divmod(task, chunks)
        scores = experiment.score(outcomes[design], _chunk(particles, chunk), designs[design])
        sums = _summed(scores, owners[design] - chunk * CHUNK)
        return totals.at[:, design].set(jnp.stack(PairSums(*totals[:, design]).merged(sums)))

    nothing = np.array(PairSums(_LOWEST, 0, 0, 0, -np.inf))[:, None, None]
    return jax.lax.fori_loop(0, count * chunks, add, jnp.broadcast_to(nothing, (5, *owners.shape)))


def _summed(scores: jax.Array, owners: jax.Array) -> PairSums:
    own = scores[jnp.arange(len(scores)), jnp.clip(owners, 0, CHUNK - 1)]
    others = jnp.where(owners[:, None] == jnp.arange(CHUNK), -jnp.inf, scores)
    peak = jnp.maximum(others.max(axis=1), _LOWEST)
    # Large terms have cancelled by now, so single precision is enough, and twice as fast.
    logs = jnp.maximum((others - peak[:, None]).astype(jnp.float32), -200)
    terms = jnp.exp(logs)
    mass, moment, square = ((terms * each).sum(axis=1) for each in (1, logs, terms))
    return PairSums(
        peak, mass, moment, square, jnp.where((owners >= 0) & (owners < CHUNK), own, -jnp.inf)
    )


@compiled
def _sample(
    experiment: Experiment,
    words: jax.Array,
    particles: jax.Array,
    designs: jax.Array,
    count: int,
    chunks: int,
) -> Any:
    @jax.jit  # so that finding its shape does not trace it a second time
    def one(task: jax.Array) -> jax.Array:
        design, chunk = jnp.divmod(task, chunks)
        key = jax.random.fold_in(as_key(words), chunk)
        return experiment.sample(key, _chunk(particles, chunk), designs[design])

    blank = jnp.zeros((DESIGNS, *jax.eval_shape(one, count).shape))
    return jax.lax.fori_loop(
        0, count * chunks, lambda task, drawn: drawn.at[task].set(one(task)), blank
    )


def _blame(
    experiment: Experiment, particles: Array, design: Array, outcomes: Array
) -> LindleyError:
    scores = compiled(type(experiment).score)(experiment, outcomes, particles, design)
    invalid = np.isnan(scores) | (scores == np.inf)
    return experiment.invalid(particles[invalid.sum(axis=0).argmax()], design)
