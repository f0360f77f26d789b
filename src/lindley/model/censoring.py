"""Outcomes that are known only to lie beyond a limit, or not at all."""

from collections.abc import Callable
from typing import Any, ClassVar, final

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.scipy import special

from lindley.errors import ModelError
from lindley.model.distributions import draw, log_probability, unwrapped
from lindley.model.outcomes import Mark


@final
class Censored(dist.Distribution):  # type: ignore[misc]
    """`distribution` as an instrument sees it: a value beyond a limit reads as that limit."""

    arg_constraints: ClassVar[dict[str, Any]] = {}
    pytree_data_fields = ("base_dist", "low", "high")

    def __init__(self, distribution: Any, low: Any = None, high: Any = None) -> None:
        if not isinstance(distribution, dist.Distribution) or not has_tails(distribution):
            raise ModelError(
                f"Censored was given {type(distribution).__name__}, which has no distribution "
                "function for single numbers. Give one that has, such as Normal, LogNormal, Gamma, "
                "Poisson or Binomial, or censor the outcome inside a simulator=."
            )
        self.low, self.high = -np.inf if low is None else low, np.inf if high is None else high
        shape = jnp.broadcast_shapes(
            distribution.shape(), jnp.shape(self.low), jnp.shape(self.high)
        )
        self.base_dist = unwrapped(distribution).expand(shape)
        super().__init__(shape)

    @property
    def support(self) -> Any:
        return self.base_dist.support

    def sample(self, key: jax.Array, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        law = self.base_dist.expand((*sample_shape, *self.batch_shape))
        return jnp.clip(draw(law, key), self.low, self.high)

    def log_prob(self, value: jax.Array) -> jax.Array:
        law, margin = unwrapped(self.base_dist), 0.5 * self.support.is_discrete
        logs = jnp.where((value < self.low) | (value > self.high), -jnp.inf, law.log_prob(value))
        for limit, side in (self.low, -1), (self.high, 1):
            if not (isinstance(limit, float) and np.isinf(limit)):
                logs = jnp.where(value == limit, _log_tail(law, limit - side * margin, side), logs)
        return logs


def has_tails(law: Any) -> bool:
    law = unwrapped(law)
    if isinstance(law, Censored):
        return True
    try:
        jax.eval_shape(lambda: _log_tail(law, jnp.zeros(law.shape()), 1))
    except NotImplementedError:
        return False
    return not law.event_shape


def is_divisible(law: Any) -> bool:
    """Whether some entries can be left out."""
    base = unwrapped(law)
    return not base.event_shape or (type(base) is dist.MultivariateNormal and len(law.shape()) == 1)


def marked_log_probability(law: Any, values: jax.Array, marks: jax.Array) -> jax.Array:
    """The total for one outcome, where `values` holds the limits of censored entries."""
    base, seen = unwrapped(law), marks == Mark.EXACT
    if not is_divisible(law):
        return jnp.where(seen.any(), log_probability(law, values), 0)
    if base.event_shape:
        covariance = jnp.where(
            seen & seen[:, None], base.covariance_matrix, jnp.eye(len(seen)) / (2 * np.pi)
        )
        return log_probability(dist.MultivariateNormal(base.loc * seen, covariance), values * seen)

    # Entries that are not seen get a value that is allowed, or their gradients would be NaN.
    allowed = jnp.where(seen, values, base.support.feasible_like(values))
    logs = jnp.where(seen, log_probability(base, allowed, axis=()), 0)
    for mark, side in ((Mark.BELOW, -1), (Mark.ABOVE, 1)) if has_tails(base) else ():
        inner, limits = base, jnp.where(marks == mark, values, allowed)
        if isinstance(base, Censored):  # "below the limit" is what a reading at the limit means
            inner, own = unwrapped(base.base_dist), (base.low, base.high)[side > 0]
            limits -= side * 0.5 * base.support.is_discrete * (limits == own)
        logs = jnp.where(marks == mark, _log_tail(inner, limits, side), logs)
    return logs.sum()


def _log_tail(law: Any, limit: Any, side: Any) -> Any:
    """The log probability of a value strictly above (`side` 1) or below (-1) the limit."""
    law = unwrapped(law)
    if type(law) is dist.Normal:
        return special.log_ndtr(side * (law.loc - limit) / law.scale)

    low, high = (
        getattr(law.support, "lower_bound", -np.inf),
        getattr(law.support, "upper_bound", np.inf),
    )
    if law.support.is_discrete:
        last = jnp.floor(limit) if side > 0 else jnp.ceil(limit) - 1  # of the counts below
        under, over = last < jnp.maximum(low, 0), last >= high
        logs = jnp.log(_count_tail(law, jnp.where(under | over, 0.0, last), side))
    else:
        under, over = limit <= low, limit >= high
        limit = jnp.where(under | over, law.support.feasible_like(jnp.asarray(limit, float)), limit)
        logs = _continuous_log_tail(law, limit, side)
    return jnp.where(under | over, jnp.where(under == (side > 0), 0, -jnp.inf), logs)


def _count_tail(law: Any, last: jax.Array, side: int) -> Any:
    if isinstance(law, dist.discrete.ZeroInflatedProbs):
        rest = _count_tail(unwrapped(law.base_dist), last, side)
        return (1 - law.gate) * rest + law.gate * (side < 0)
    if isinstance(law, dist.Poisson):
        return (special.gammainc if side > 0 else special.gammaincc)(last + 1, law.rate)
    if isinstance(law, dist.GammaPoisson):
        first, second, chance = last + 1, law.concentration, 1 / (1 + law.rate)
    elif isinstance(law, dist.BinomialProbs | dist.BinomialLogits):
        first, second, chance = last + 1, law.total_count - last, law.probs
    else:
        raise NotImplementedError
    return _betainc(first, second, chance) if side > 0 else _betainc(second, first, 1 - chance)


def _continuous_log_tail(law: Any, limit: jax.Array, side: Any) -> Any:
    if isinstance(law, dist.TransformedDistribution):
        for transform in reversed(law.transforms):
            limit, side = transform.inv(limit), side * transform.sign
        return _log_tail(law.base_dist, limit, side)
    if isinstance(law, dist.Gamma):
        below = _gammainc(law.concentration, law.rate * limit)
    elif isinstance(law, dist.Beta):
        below = _betainc(law.concentration1, law.concentration0, limit)
    else:
        below = law.cdf(limit)
    # Where a difference from one has lost its digits, the density over its own rate of decay
    # gives the tail.
    tail = jnp.where(side > 0, 1 - below, below)
    density, decay = jax.jvp(law.log_prob, (limit,), (jnp.ones_like(limit),))
    far = density - jnp.log(jnp.maximum(jnp.abs(decay), 1e-300))
    return jnp.where(
        tail > jnp.where(side > 0, 1e-11, 1e-290), jnp.log(jnp.maximum(tail, 1e-300)), far
    )


def _by_differences(function: Callable[..., Any]) -> Callable[..., Any]:
    """JAX lacks some derivatives of these functions of positive arguments, and latents need two."""
    smooth = jax.custom_jvp(function)

    def slope(arguments: tuple[Any, ...], changes: tuple[Any, ...]) -> Any:
        total = 0
        for index, (value, change) in enumerate(zip(arguments, changes, strict=True)):
            room = jnp.minimum(value, 1 - value) if index == 2 else value  # the third is a share
            step = 1e-4 * jnp.maximum(jax.lax.stop_gradient(room), 1e-12)
            ahead, behind = (
                smooth(*arguments[:index], value + each, *arguments[index + 1 :])
                for each in (step, -step)
            )
            total += jnp.nan_to_num((ahead - behind) / (2 * step)) * change
        return smooth(*arguments), total

    smooth.defjvp(slope)
    return lambda *arguments: smooth(*(jnp.asarray(each, float) for each in arguments))


_gammainc, _betainc = _by_differences(special.gammainc), _by_differences(special.betainc)
