"""Distributions of one number for the brute force, in NumPy and SciPy alone.

Arguments are numbers, or columns with a row for each value of the parameters. A law may have:

- `cdf(x)`, the probability of a value up to and including x;
- `likelihood(x)`, the probability of x where that is an atom, and otherwise the density;
- `draw(rng, count)`, a column of values;
- `grid(size, reach)`, nodes and weights that stand for it as a prior, out to the quantiles that
  lie `reach` standard deviations into a normal distribution's tails.
"""

import numpy as np
from scipy import special, stats


def just_below(x):
    """A point close enough to x that only an atom at x lies between them."""
    return x - 1e-12 * np.maximum(1, np.abs(x))


def normal_scores(size, reach):
    """Levels that crowd into both tails, and their weights under the trapezoidal rule."""
    scores = np.linspace(-reach, reach, size)
    weights = np.exp(-(scores**2) / 2)
    return special.ndtr(scores), weights / weights.sum()


class Law:
    atoms = ()  # single values with mass, within a law that is otherwise continuous


class Family(Law):
    """One of SciPy's families, by name."""

    def __init__(self, name, *shapes, **placing):
        self.family, self.shapes, self.placing = getattr(stats, name), shapes, placing
        self.is_discrete = isinstance(self.family, stats.rv_discrete)

    def _call(self, method, x):
        return getattr(self.family, method)(x, *self.shapes, **self.placing)

    def cdf(self, x):
        return self._call("cdf", x)

    def quantile(self, level):
        return self._call("ppf", level)

    def likelihood(self, x):
        return self._call("pmf" if self.is_discrete else "pdf", x)

    def draw(self, rng, count):
        return self.family.rvs(*self.shapes, **self.placing, size=(count, 1), random_state=rng)

    def grid(self, size, reach):
        levels, weights = normal_scores(size, reach)
        if not self.is_discrete:
            return self.quantile(levels), weights
        values = np.arange(self.quantile(levels[0]), self.quantile(levels[-1]) + 1)
        return values, self.likelihood(values)


class Table(Law):
    """The values 0, 1, 2 and so on, with these probabilities."""

    def __init__(self, *chances):
        self.chances = np.hstack(np.broadcast_arrays(*map(np.atleast_2d, chances)))
        self.values = np.arange(self.chances.shape[1], dtype=float)

    def cdf(self, x):
        return self.chances @ (self.values[:, None] <= x)

    def likelihood(self, x):
        return self.chances @ (self.values[:, None] == x)

    def draw(self, rng, count):
        return (self.chances.cumsum(1)[:, :-1] < rng.random((count, 1))).sum(1, keepdims=True)

    def grid(self, size, reach):
        return self.values, self.chances[0]


class Angle(Law):
    """A von Mises distribution on the interval from -pi to pi."""

    def __init__(self, direction, concentration):
        self.direction, self.centred = direction, Family("vonmises", concentration)

    def cdf(self, x):
        # SciPy's distribution function rises by one in every turn, and is too slow to call often.
        turn = np.linspace(-np.pi, np.pi, 2001)
        table = self.centred.cdf(turn)

        def unwound(angle):
            return np.interp(wrapped(angle), turn, table) + np.floor(angle / (2 * np.pi) + 0.5)

        return unwound(x - self.direction) - unwound(-np.pi - self.direction)

    def likelihood(self, x):
        return self.centred.likelihood(x - self.direction)

    def draw(self, rng, count):
        return wrapped(self.direction + self.centred.draw(rng, count))

    def grid(self, size, reach):
        angles = np.linspace(-np.pi, np.pi, size, endpoint=False)
        weights = self.likelihood(angles)
        return angles, weights / weights.sum()


def wrapped(angle):
    return (angle + np.pi) % (2 * np.pi) - np.pi


class Truncated(Law):
    """A family, given that its value is above `low` and at most `high`."""

    def __init__(self, base, low, high):
        self.base, self.low, self.high = base, low, high
        self.start = base.cdf(low)
        self.mass = base.cdf(high) - self.start

    def cdf(self, x):
        return np.clip((self.base.cdf(x) - self.start) / self.mass, 0, 1)

    def likelihood(self, x):
        return self.base.likelihood(x) * ((x > self.low) & (x <= self.high)) / self.mass

    def draw(self, rng, count):
        return self.base.quantile(self.start + self.mass * rng.random((count, 1)))

    def grid(self, size, reach):
        levels, weights = normal_scores(size, reach)
        return self.base.quantile(self.start + self.mass * levels), weights


class Mapped(Law):
    """A function of another law's value. `backward` and its `slope` serve where it is monotone."""

    is_rising = True

    def __init__(self, base):
        self.base = base

    def cdf(self, x):
        below = self.base.cdf(self.backward(x))
        return below if self.is_rising else 1 - below

    def likelihood(self, x):
        return self.base.likelihood(self.backward(x)) * self.slope(x)

    def draw(self, rng, count):
        return self.forward(self.base.draw(rng, count))

    def grid(self, size, reach):
        nodes, weights = self.base.grid(size, reach)
        return self.forward(nodes), weights


class Affine(Mapped):
    def __init__(self, base, shift, factor):
        self.base, self.shift, self.factor = base, shift, factor
        self.is_rising = np.all(factor > 0)

    def forward(self, x):
        return self.shift + self.factor * x

    def backward(self, x):
        return (x - self.shift) / self.factor

    def slope(self, x):
        return 1 / np.abs(self.factor)


class Exp(Mapped):
    forward = staticmethod(np.exp)

    def backward(self, x):
        return np.log(np.maximum(x, 1e-300))

    def slope(self, x):
        return 1 / x


class Sigmoid(Mapped):
    forward, backward = staticmethod(special.expit), staticmethod(special.logit)

    def slope(self, x):
        return 1 / (x * (1 - x))


class Root(Mapped):
    def __init__(self, base, degree):
        self.base, self.degree = base, degree

    def forward(self, x):
        return x ** (1 / self.degree)

    def backward(self, x):
        return x**self.degree

    def slope(self, x):
        return self.degree * x ** (self.degree - 1)


class Folded(Mapped):
    forward = staticmethod(np.abs)

    def cdf(self, x):
        return np.maximum(self.base.cdf(x) - self.base.cdf(-x), 0)

    def likelihood(self, x):
        return self.base.likelihood(x) + self.base.likelihood(-x)


class Mixture(Law):
    """Two laws that are both continuous or both discrete. The first has this `share`."""

    def __init__(self, share, first, second):
        self.share, self.first, self.second = share, first, second

    def cdf(self, x):
        return self.share * self.first.cdf(x) + (1 - self.share) * self.second.cdf(x)

    def likelihood(self, x):
        return self.share * self.first.likelihood(x) + (1 - self.share) * self.second.likelihood(x)

    def draw(self, rng, count):
        is_first = rng.random((count, 1)) < self.share
        return np.where(is_first, self.first.draw(rng, count), self.second.draw(rng, count))

    def grid(self, size, reach):
        nodes, weights = zip(
            self.first.grid(size, reach), self.second.grid(size, reach), strict=True
        )
        return np.concatenate(nodes), np.r_[self.share * weights[0], (1 - self.share) * weights[1]]


class ZeroInflated(Mixture):
    """Zero with probability `gate`, and otherwise a value of `base`, which may be continuous."""

    atoms = (0.0,)

    def __init__(self, gate, base):
        super().__init__(gate, Table(1.0), base)

    def likelihood(self, x):
        return self.cdf(x) - self.cdf(just_below(x)) if x == 0 else super().likelihood(x)


class Censored(Law):
    """A value beyond a limit reads as that limit."""

    def __init__(self, base, low, high):
        self.base, self.low, self.high = base, low, high
        self.atoms = tuple(limit for limit in (low, high) if np.isfinite(limit))

    def cdf(self, x):
        return np.where(x < self.low, 0, np.where(x >= self.high, 1, self.base.cdf(x)))

    def likelihood(self, x):
        if x in self.atoms:
            return self.cdf(x) - self.cdf(just_below(x))
        return self.base.likelihood(x)

    def draw(self, rng, count):
        return np.clip(self.base.draw(rng, count), self.low, self.high)
