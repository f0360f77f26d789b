"""Notice observations that a belief has taken in but cannot explain.

The model may be wrong, or the parameters that explain them may lie between the particles. The
strain is Page's (1954) cumulative sum, so that several mild surprises count as one sharp one does.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from lindley.arrays import Array
from lindley.belief.particles import Belief
from lindley.belief.record_likelihood import RecordLikelihood
from lindley.compiled import as_key, compiled, padded
from lindley.model.experiment import Experiment
from lindley.model.outcomes import Mark
from lindley.seeds import key_data

# A peak that 8,192 particles miss changes no moment until it explains the outcomes by this many
# nats. One Gaussian outcome reaches it at four standard deviations.
ALARM = 6.5
_DRAWS, _ROWS = 32, 16
_USUAL_SPREAD = 0.5**0.5  # of the log likelihood of one Gaussian outcome


def shortfalls(
    rng: np.random.Generator, experiment: Experiment, belief: Belief, rows: RecordLikelihood
) -> Array:
    """How far each row's log likelihood falls below that of outcomes simulated in its place.

    One standard deviation is allowed, so that the sum drifts downwards under a sound belief.
    """
    draws, found = belief.drawn(rng, _DRAWS), []
    for start in range(0, len(rows.designs), _ROWS):
        some = rows.take(slice(start, start + _ROWS))
        count = len(some.designs)
        buffers = padded(some.designs, _ROWS), padded(some.outcomes, _ROWS)
        real, usual = _scores(experiment, key_data(rng), draws, *buffers, count)[:, :count]
        with np.errstate(invalid="ignore"):  # an impossible simulated outcome says nothing
            if some.floors is not None:
                real = np.logaddexp(real, some.floors[:, None])
            spread = np.maximum(usual.std(axis=1), _USUAL_SPREAD)
            found.append(((usual - real).mean(axis=1) / spread - 1) * _USUAL_SPREAD)
    return np.asarray(np.nan_to_num(np.concatenate(found), posinf=0, neginf=0))


@partial(compiled, optimised=False)
def _scores(
    experiment: Experiment,
    words: jax.Array,
    draws: jax.Array,
    designs: jax.Array,
    outcomes: jax.Array,
    count: jax.Array,
) -> Any:
    """(2, rows, draws). A simulated outcome leaves out the entries that were not told exactly."""

    def add(row: jax.Array, scores: jax.Array) -> jax.Array:
        simulated = experiment.sample(jax.random.fold_in(as_key(words), row), draws, designs[row])
        told = jnp.tile(outcomes[row], (len(draws), 1))
        marks = told[:, simulated.shape[1] :]
        simulated = jnp.hstack([simulated, jnp.where(marks >= Mark.BELOW, Mark.MISSING, marks)])
        both = experiment.paired(
            jnp.vstack([told, simulated]), jnp.tile(draws, (2, 1)), designs[row]
        )
        return scores.at[:, row].set(both.reshape(2, -1))

    return jax.lax.fori_loop(0, count, add, jnp.zeros((2, len(designs), len(draws))))
