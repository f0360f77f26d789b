"""Distributions that a user might write. Each one's `sample` and `log_prob` agree.

The subclasses inherit their parents' `cdf`, `icdf` and moments, which are wrong for them.
"""

from typing import ClassVar

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from numpyro.distributions import constraints


class WideNormal(dist.Normal):
    """Twice as wide as its arguments say."""

    def sample(self, key, sample_shape=()):
        return self.loc + 2 * (super().sample(key, sample_shape) - self.loc)

    def log_prob(self, value):
        return super().log_prob(self.loc + (value - self.loc) / 2) - jnp.log(2.0)


class SpikyNormal(dist.Normal):
    """A Laplace distribution."""

    def sample(self, key, sample_shape=()):
        return self.loc + self.scale * jax.random.laplace(key, sample_shape + self.batch_shape)

    def log_prob(self, value):
        return -jnp.abs(value - self.loc) / self.scale - jnp.log(2 * self.scale)


class MirroredGumbel(dist.Gumbel):
    """The distribution of a minimum, where its parent's is that of a maximum."""

    def sample(self, key, sample_shape=()):
        return 2 * self.loc - super().sample(key, sample_shape)

    def log_prob(self, value):
        return super().log_prob(2 * self.loc - value)


class SlowGamma(dist.Gamma):
    """Three times its parent's value."""

    def sample(self, key, sample_shape=()):
        return 3 * super().sample(key, sample_shape)

    def log_prob(self, value):
        return super().log_prob(value / 3) - jnp.log(3.0)


class Failures(dist.BinomialProbs):
    """Counts the trials that fail."""

    def sample(self, key, sample_shape=()):
        return self.total_count - super().sample(key, sample_shape)

    def log_prob(self, value):
        return super().log_prob(self.total_count - value)


class Lapsing(dist.BernoulliProbs):
    """One answer in five is a guess."""

    def sample(self, key, sample_shape=()):
        return dist.BernoulliProbs(0.1 + 0.8 * self.probs).sample(key, sample_shape)

    def log_prob(self, value):
        return dist.BernoulliProbs(0.1 + 0.8 * self.probs).log_prob(value)


class WithBackground(dist.Poisson):
    """Two stray counts are expected, whatever the rate."""

    def sample(self, key, sample_shape=()):
        return dist.Poisson(self.rate + 2).sample(key, sample_shape)

    def log_prob(self, value):
        return dist.Poisson(self.rate + 2).log_prob(value)


class Rayleigh(dist.Distribution):
    arg_constraints: ClassVar = {"scale": constraints.positive}
    support = constraints.positive

    def __init__(self, scale):
        self.scale = scale
        super().__init__(jnp.shape(scale))

    def sample(self, key, sample_shape=()):
        waits = jax.random.exponential(key, sample_shape + self.batch_shape)
        return self.scale * jnp.sqrt(2 * waits)

    def log_prob(self, value):
        ratio = value / self.scale
        return jnp.log(ratio / self.scale) - ratio**2 / 2


class Triangular(dist.Distribution):
    """It has no `arg_constraints`, and declares a wider support than it has."""

    support = constraints.real

    def __init__(self, centre, reach):
        self.centre, self.reach = centre, reach
        super().__init__(jnp.broadcast_shapes(jnp.shape(centre), jnp.shape(reach)))

    def sample(self, key, sample_shape=()):
        first, second = jax.random.uniform(key, (2, *sample_shape, *self.batch_shape))
        return self.centre + self.reach * (first - second)

    def log_prob(self, value):
        return jnp.log(jnp.maximum(1 - jnp.abs(value - self.centre) / self.reach, 0) / self.reach)


class Attempts(dist.Distribution):
    """The number of trials up to and including the first success."""

    arg_constraints: ClassVar = {"chance": constraints.unit_interval}
    support = constraints.positive_integer

    def __init__(self, chance):
        self.chance = chance
        super().__init__(jnp.shape(chance))

    def sample(self, key, sample_shape=()):
        return jax.random.geometric(key, self.chance, sample_shape + self.batch_shape)

    def log_prob(self, value):
        return (value - 1) * jnp.log1p(-self.chance) + jnp.log(self.chance)
