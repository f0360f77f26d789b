"""What is known in closed form about common distributions. Others are handled by sampling."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.scipy.special import gammaln

from lindley.arrays import Array
from lindley.model.distributions import draw, is_valid, log_probability, unwrapped

_NEVER = -1e200  # stands for the log of zero, which a count of zero must cancel
_BINARY = (dist.BernoulliProbs, dist.BernoulliLogits, dist.BinomialProbs, dist.BinomialLogits)
_MANIFOLD = (
    dist.CategoricalProbs,
    dist.CategoricalLogits,
    dist.MultinomialProbs,
    dist.MultinomialLogits,
)


def fisher_draws(dimension: int) -> int:
    """Outcomes whose scores estimate a Fisher information that has no closed form."""
    return 32 + 4 * dimension


def embedding(
    law: Any, key: jax.Array, draws: int
) -> tuple[Callable[[Any], jax.Array], jax.Array | float]:
    """A map s of laws near `law`, and weights w: its Fisher information is sum(w ds ds')."""
    base = unwrapped(law)
    copies = math.prod(law.shape()) / max(math.prod(base.shape()), 1)
    if (exact := _exact_embedding(base)) is not None:
        return lambda near: exact(unwrapped(near)).ravel(), copies
    keys = jax.random.split(key, draws)
    outcomes = jax.vmap(lambda each: draw(jax.lax.stop_gradient(law), each))(keys)

    def scores(near: Any) -> jax.Array:
        return jax.vmap(lambda outcome: log_probability(near, outcome))(outcomes)

    return scores, even_weights(scores(law))


def even_weights(scores: jax.Array) -> jax.Array:
    """Equal shares for fixed draws, whose gradient follows each draw's probability."""
    return jnp.exp(scores - jax.lax.stop_gradient(scores)) / len(scores)


def fisher(
    embedded: Callable[[jax.Array], jax.Array], weights: jax.Array | float, position: jax.Array
) -> jax.Array:
    slopes = jax.jacfwd(embedded)(position)
    information: jax.Array = (slopes.T * weights) @ slopes
    return information


def _exact_embedding(law: Any) -> Callable[[Any], jax.Array] | None:
    def stacked(*parts: Any) -> jax.Array:
        return jnp.stack([jnp.broadcast_to(part, law.shape()) for part in parts])

    def root(value: Any) -> jax.Array:
        return 2 * jnp.sqrt(jnp.maximum(value, 1e-100))

    trials = jnp.asarray(getattr(law, "total_count", 1))
    if type(law) in (dist.Normal, dist.LogNormal):
        return lambda near: stacked(near.loc / law.scale, 2**0.5 * near.scale / law.scale)
    if type(law) is dist.Poisson:
        return lambda near: root(near.rate)
    if type(law) in _BINARY:
        return lambda near: stacked(root(trials * near.probs), root(trials * (1 - near.probs)))
    if type(law) in _MANIFOLD:
        return lambda near: root(trials[..., None] * near.probs)
    if type(law) is dist.MultivariateNormal and not law.batch_shape:
        whiten = jnp.linalg.inv(law.scale_tril)

        def whitened(near: Any) -> jax.Array:
            factor = whiten @ near.scale_tril
            return jnp.vstack([whiten @ near.loc, (factor + factor.T) / 2**0.5])

        return whitened
    return None


def has_exact_fisher(law: Any) -> bool:
    return _exact_embedding(unwrapped(law)) is not None


def is_normal(law: Any) -> bool:
    return type(unwrapped(law)) is dist.Normal


def count_limits(law: Any) -> Array | None:
    """Each entry's number of trials, or NaN for a Poisson count. None for any other law."""
    base = unwrapped(law)
    trials = np.nan if type(base) is dist.Poisson else getattr(base, "total_count", 1)
    if type(base) not in (dist.Poisson, *_BINARY) or isinstance(trials, jax.core.Tracer):
        return None
    return np.broadcast_to(np.asarray(trials, float), law.shape()).ravel()


def table_arguments(law: Any) -> jax.Array:
    """What `normal_table` or `count_table` needs of a law: (2, entries)."""
    base = unwrapped(law)
    both: tuple[Any, ...]
    if type(base) is dist.Normal:
        both = base.loc, base.scale
    elif type(base) is dist.Poisson:
        both = _log(base.rate), -base.rate
    elif type(base) in (dist.BernoulliLogits, dist.BinomialLogits):
        both = tuple(
            jnp.maximum(jax.nn.log_sigmoid(x), _NEVER) for x in (base.logits, -base.logits)
        )
    else:
        both = _log(base.probs), _log(1 - base.probs)
    stacked = jnp.stack([jnp.broadcast_to(each, law.shape()).ravel() for each in both])
    return jnp.where(is_valid(law), stacked, jnp.nan)


def _log(value: Any) -> jax.Array:
    return jnp.where(value > 0, jnp.log(jnp.maximum(value, 1e-300)), _NEVER)


def count_table(
    outcomes: jax.Array, first: jax.Array, second: jax.Array, limits: Array
) -> jax.Array:
    """Log probabilities (g, m) as one matrix product. See `count_limits`."""
    bounded, trials = ~np.isnan(limits), np.nan_to_num(limits)
    rest = jnp.where(bounded, trials - outcomes, 1)
    ways = gammaln(trials + 1) - gammaln(outcomes + 1) - gammaln(rest + 1)
    possible = ((outcomes >= 0) & (rest >= 0) & (outcomes % 1 == 0)).all(axis=1, keepdims=True)
    features = jnp.hstack([outcomes, rest, ways.sum(axis=1, keepdims=True)])
    features = jnp.where(possible, features, _NEVER * np.eye(features.shape[1])[-1])
    table = features @ jnp.hstack([first, second, jnp.ones_like(first[:, :1])]).T
    return jnp.where(table < _NEVER / 2, -jnp.inf, table)


def normal_table(
    outcomes: jax.Array, means: jax.Array, scales: jax.Array, directly: Callable[[], jax.Array]
) -> jax.Array:
    """Log densities (g, m) as one matrix product, unless its cancellation would cost digits."""
    offsets, means, precisions = outcomes - outcomes[0], means - outcomes[0], scales**-2
    constants = (jnp.log(scales) + precisions * means**2 / 2).sum(axis=1, keepdims=True)
    constants += outcomes.shape[1] * math.log(2 * math.pi) / 2
    features = jnp.hstack([offsets, offsets**2, jnp.ones_like(offsets[:, :1])])
    coefficients = jnp.hstack([means * precisions, -precisions / 2, -constants])
    largest = (jnp.square(offsets).max(axis=0) * precisions.max(axis=0)).sum()
    safe = (largest < 1e12) & jnp.isfinite(coefficients).all()
    table: jax.Array = jax.lax.cond(safe, lambda: features @ coefficients.T, directly)
    return table
