"""Ask NumPyro distributions what they do not check for themselves inside a compiled program."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro.distributions import constraints

from lindley.arrays import Array, Shape

MAX_ENUMERATED = 256
_INVERTED = 128  # trials


def is_valid(law: Any) -> jax.Array:
    """Whether the arguments are allowed. NumPyro would clamp a probability of -0.2 to zero."""
    valid = jnp.array(True)
    for name, value in vars(law).items():
        constraint = law.arg_constraints.get(name)
        if isinstance(value, dist.Distribution):
            valid &= is_valid(value)
        elif (
            value is not None
            and constraint is not None
            and not constraints.is_dependent(constraint)
        ):
            valid &= _satisfies(constraint, value)
    return valid


def _satisfies(constraint: Any, value: Any) -> jax.Array:
    allowed = constraint(value)
    if constraint.event_dim == 0:
        # A sum of probabilities may pass 1, or a difference 0, by rounding alone.
        allowed = allowed | constraint(value + 1e-12) | constraint(value - 1e-12)
        allowed |= jnp.isinf(value) & constraint(jnp.sign(value) * 1e300)
    return jnp.all(allowed)


def log_probability(law: Any, value: jax.Array, axis: Shape | None = None) -> jax.Array:
    """The total log probability of one outcome: minus infinity where it is impossible.

    With `axis=()`, that of each entry.
    """
    possible = law.support(value)
    if law.support.is_discrete:
        value = value.astype(int)
    base = unwrapped(law)
    if isinstance(base, dist.BernoulliProbs | dist.BinomialProbs):
        # NumPyro clamps these probabilities, which would leave the impossible merely unlikely.
        trials = getattr(base, "total_count", 1)
        possible &= jnp.all(
            ((base.probs > 0) | (value == 0)) & ((base.probs < 1) | (value == trials)), axis
        )
    total: jax.Array = jnp.where(possible, law.log_prob(value), -jnp.inf).sum(axis)
    return jnp.where(total < -1e300, -jnp.inf, total)


def draw(law: Any, key: jax.Array) -> jax.Array:
    """One outcome, past two faults of the samplers underneath. An invalid law gives nonsense."""
    valid = is_valid(law)

    def allowed(leaf: Any) -> Any:
        is_real = jnp.issubdtype(jnp.result_type(leaf), jnp.floating)
        return (
            jnp.where(valid, leaf, 0.5) if is_real and isinstance(leaf, jax.core.Tracer) else leaf
        )

    if not isinstance(unwrapped(law), dist.Normal):
        # Rejection samplers never return from arguments that are not allowed.
        law = jax.tree.map(allowed, law)

    def is_binomial(part: Any) -> bool:
        return isinstance(part, dist.BinomialProbs)

    def mended(part: Any) -> Any:
        if not is_binomial(part):
            return part
        # The sampler never returns for a probability of -0.0.
        probs = jnp.where(part.probs > 0, jnp.minimum(part.probs, 1), 0.0)
        return dist.BinomialProbs(probs, part.total_count)

    if not is_pathwise(law):
        base = unwrapped(law)
        if isinstance(base, dist.BinomialProbs | dist.BinomialLogits) and _is_small(
            base.total_count
        ):
            return _by_inversion(
                key, base.total_count, jax.lax.stop_gradient(base.probs), law.shape()
            )
        law = jax.lax.stop_gradient(law)
    value: jax.Array = jax.tree.map(mended, law, is_leaf=is_binomial).sample(key)
    law = unwrapped(law)
    if not isinstance(law, dist.Poisson):
        return value
    # The sampler works in float32, which distorts large counts. There this expansion is exact to
    # about one part in the rate.
    z = jax.random.normal(jax.random.fold_in(key, 1), value.shape)
    large = jnp.round(law.rate + jnp.sqrt(law.rate) * z + (z * z - 1) / 6)
    return jnp.where(law.rate > 1e4, large, value)


def _is_small(trials: Any) -> bool:
    return not isinstance(trials, jax.core.Tracer) and np.ndim(trials) == 0 and trials <= _INVERTED


def _by_inversion(key: jax.Array, trials: Any, chances: jax.Array, shape: Shape) -> jax.Array:
    """Binomial counts, far faster than by rejection, and smooth in the chances for one key."""
    counts, total = np.arange(int(trials) + 1), int(trials)
    ways = np.log([float(math.comb(total, count)) for count in counts])
    chances = jnp.clip(chances, 1e-30, 1 - 1e-16)[..., None]
    logs = ways + counts * jnp.log(chances) + (total - counts) * jnp.log1p(-chances)
    below = jnp.exp(logs.astype(jnp.float32)) @ np.tri(total + 1, dtype=np.float32).T
    marks = (1 - jax.random.uniform(key, (*shape, 1), jnp.float32)) * (1 - 1e-6)
    return (below[..., :-1] < marks * below[..., -1:]).sum(axis=-1)


def is_pathwise(law: Any) -> bool:
    """Whether a draw is a differentiable function of the distribution's arguments."""
    return bool(law.has_rsample and not law.support.is_discrete)


def unwrapped(law: Any) -> Any:
    while isinstance(law, dist.ExpandedDistribution | dist.Independent):
        law = law.base_dist
    return law


def finite_values(law: Any) -> Array | None:
    """The values that each entry can take, where they are few and known before running."""
    support = law.support
    while isinstance(support, constraints.independent):
        support = support.base_constraint
    if isinstance(support, type(constraints.boolean)):
        return np.arange(2.0)
    if not isinstance(support, constraints.integer_interval):
        return None
    bounds = support.lower_bound, support.upper_bound
    if any(isinstance(bound, jax.core.Tracer) for bound in bounds):
        return None
    low, high = np.min(bounds[0]), np.max(bounds[1])
    return np.arange(low, high + 1.0) if high - low < MAX_ENUMERATED else None
