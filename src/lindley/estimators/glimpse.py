"""A rough EIG of many designs from one compiled call, for a search that must be quick.

It is `replicate` at a small size. There, choosing strata on the host costs more than the sums.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from lindley.arrays import Array
from lindley.compiled import across_cores, as_key, compiled, padded
from lindley.estimators.protocol import Draw
from lindley.model.experiment import Experiment
from lindley.seeds import key_data

_barrier: Any = jax.lax.optimization_barrier
_FEWEST_TO_LOOP = 5  # branches, from which designs are better taken one by one


@jax.tree_util.register_static
@dataclass(frozen=True)
class Size:
    designs: int
    particles: int
    outcomes: int
    stratified: bool


USUAL = Size(32, 256, 16, True)


Features = Callable[[Array], Array]
"""Of particles (m, p): centred columns, of which a design should explain the most variance."""


def glimpse(
    rng: np.random.Generator,
    experiment: Experiment,
    draw: Draw,
    designs: Array,
    repeats: int,
    size: Size = USUAL,
    features: Features | None = None,
) -> Array:
    """The merit and the correction of a `Replicate`, each of shape (repeats, designs).

    The correction reaches a half when the particles resolve nothing. NaN marks an invalid model.
    """
    tasks = []
    for _ in range(repeats):
        particles = draw(rng, size.particles)
        common = key_data(rng), particles, features and features(particles)
        tasks += [
            (*common, padded(designs[start : start + size.designs], size.designs))
            for start in range(0, len(designs), size.designs)
        ]
    parts = across_cores(lambda task: _figures(experiment, size, *task), tasks)
    return np.concatenate(parts, 1, dtype=float).reshape(2, repeats, -1)[:, :, : len(designs)]


@compiled
def _figures(
    experiment: Experiment,
    size: Size,
    words: jax.Array,
    particles: jax.Array,
    features: jax.Array | None,
    designs: jax.Array,
) -> Any:
    count, support = len(particles), experiment.support()

    def one(design: jax.Array) -> jax.Array:
        if support is not None:
            outcomes, own = jnp.asarray(support), jnp.zeros(len(support))
        else:
            pool = particles if size.stratified else particles[: size.outcomes]
            # Without the barrier, XLA would draw the outcomes again for each use.
            outcomes = _barrier(experiment.sample(as_key(words), pool, design))
            shares = jnp.full(size.outcomes, 1 / size.outcomes, jnp.float32)
            if size.stratified:
                members, shares = _strata(outcomes[:, 0], size.outcomes)
                outcomes, pool = outcomes[members], pool[members]
            own = experiment.paired(outcomes, pool, design)
        # An outcome's own score is near enough to its highest, and saves a pass over the table.
        scores = experiment.score(outcomes, particles, design) - own[:, None]
        logs = jnp.clip(scores.astype(jnp.float32), -40, 40)
        weights = jnp.exp(logs)
        mass = weights.sum(axis=1)
        if support is not None:
            shares = mass / count
        correction = shares @ (jnp.square(weights).sum(axis=1) / mass**2 - 1 / count) / 2
        if features is not None:
            means = weights @ features.astype(jnp.float32) / mass[:, None]
            return jnp.stack([shares @ jnp.square(means).sum(axis=1), correction])
        divergences = (weights * logs).sum(axis=1) / mass - jnp.log(mass / count)
        return jnp.stack([shares @ divergences + correction, correction])

    if experiment.branches >= _FEWEST_TO_LOOP:
        return jax.lax.map(one, designs).T
    return jax.vmap(one, out_axes=1)(designs)


def _strata(values: jax.Array, count: int) -> tuple[jax.Array, jax.Array]:
    """The index of one of `values` from each stratum, and the stratum's share.

    Sorting would be slow. Even edges resolve the tails, and edges at some of the outcomes the
    bulk. The two ends stand alone, since a censored outcome piles up there.
    """
    low, high, even = values.min(), values.max(), count // 2
    places = jnp.ceil((values - low) / jnp.maximum(high - low, 1e-300) * even).astype(jnp.int32)
    places = sum((values > values[index] for index in range(count - even - 2)), places)
    places = jnp.where(values == high, count - 1, places)
    members = jnp.zeros(count, jnp.int32).at[places].max(np.arange(len(values), dtype=np.int32))
    return members, jnp.zeros(count, jnp.float32).at[places].add(1 / len(values))
