"""Priors from NumPyro and SciPy, in unconstrained coordinates.

A continuous parameter's coordinates are a smooth bijection of its support. A discrete one's
coordinate is its value plus a uniform fraction, so one kind of move serves both.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from scipy import special

from lindley.arrays import Array, Shape
from lindley.compiled import as_key, compiled, in_chunks, widened
from lindley.errors import ModelError
from lindley.model.distributions import unwrapped
from lindley.model.layout import Layout, numbers
from lindley.seeds import key_data

_CHUNK = 8192
_FURTHEST = 700.0  # a draw that rounds onto a bound gets this coordinate: exp(-700) is still normal


class Marginals(Protocol):
    """Some of the prior's independent parameters."""

    layout: Layout
    dimension: int
    discrete: Array  # for each coordinate

    def draw(self, rng: np.random.Generator, count: int) -> Array:
        """Coordinates of shape (count, dimension)."""

    def evaluate(self, coordinates: Array) -> tuple[Array, Array]:
        """Values (n, layout.size), and the log density (n,) of the coordinates."""

    def values(self, coordinates: jax.Array) -> jax.Array:
        """For one row, within a compiled program."""


class NumPyroMarginals:
    """All the NumPyro priors at once, so that they compile once."""

    def __init__(self, priors: Mapping[str, Any]) -> None:
        self._priors = {
            name: jax.tree.map(_widened, prior, is_leaf=_is_list) for name, prior in priors.items()
        }
        self.layout = Layout(
            {name: prior.shape() for name, prior in priors.items()},
            frozenset(name for name, prior in priors.items() if prior.support.is_discrete),
        )
        self._free = Layout({name: self._free_shape(name) for name in priors})
        self.dimension = self._free.size
        self.discrete = np.concatenate(
            [np.full(math.prod(s), n in self.layout.integers) for n, s in self._free.shapes.items()]
        )
        self._draw = compiled(lambda words: self.sample(as_key(words), _CHUNK))
        self._evaluate = compiled(jax.vmap(self.at))
        self._quantiles = compiled(jax.vmap(self._inverted))

    def draw(self, rng: np.random.Generator, count: int) -> Array:
        chunks = [self._draw(key_data(rng)) for _ in range(math.ceil(count / _CHUNK))]
        return _finite(np.concatenate(chunks)[:count])

    def evaluate(self, coordinates: Array) -> tuple[Array, Array]:
        values, log_density = in_chunks(self._evaluate, widened(_CHUNK // 4), coordinates)
        return values, log_density

    def values(self, coordinates: jax.Array) -> jax.Array:
        return self.at(coordinates)[0]

    def quantiles(self, shares: Array) -> Array | None:
        try:
            return np.asarray(in_chunks(self._quantiles, _CHUNK // 2, shares))
        except (NotImplementedError, ImportError):  # some need TensorFlow Probability
            return None

    def _inverted(self, shares: jax.Array) -> jax.Array:
        if self.layout.integers or any(
            unwrapped(each).event_shape for each in self._priors.values()
        ):
            raise NotImplementedError
        parts = self.layout.split(shares).items()
        return jnp.hstack(
            [unwrapped(self._priors[name]).icdf(each).ravel() for name, each in parts]
        )

    def _free_shape(self, name: str) -> Shape:
        prior = self._priors[name]
        if name in self.layout.integers:
            return tuple(prior.shape())
        try:
            return tuple(dist.biject_to(prior.support).inverse_shape(prior.shape()))
        except NotImplementedError as error:
            raise ModelError(
                f"The prior of '{name}' has the support {prior.support}, which has no smooth "
                "coordinates. State it through simpler parameters, and combine them in the model."
            ) from error

    def sample(self, root: jax.Array, count: int) -> jax.Array:
        """Coordinates, within a compiled program."""
        parts = []
        for index, (name, prior) in enumerate(self._priors.items()):
            key = jax.random.fold_in(root, index)
            value = prior.sample(key, (count,))
            if name in self.layout.integers:
                free = value + jax.random.uniform(jax.random.fold_in(key, 0), value.shape)
            else:
                free = dist.biject_to(prior.support).inv(value)
            parts.append(free.reshape(count, -1))
        return jnp.concatenate(parts, axis=1)

    def at(self, coordinates: jax.Array) -> tuple[jax.Array, jax.Array]:
        values, total = [], jnp.zeros(())
        for name, free in self._free.split(coordinates).items():
            prior = self._priors[name]
            if name in self.layout.integers:
                value = jnp.floor(free).astype(int)
            else:
                bijection = dist.biject_to(prior.support)
                value = bijection(free)
                total += bijection.log_abs_det_jacobian(free, value).sum()
            total += jnp.where(prior.support(value), prior.log_prob(value), -jnp.inf).sum()
            values.append(value.ravel().astype(float))
        return jnp.concatenate(values), total


class SciPyMarginal:
    """One frozen SciPy distribution, perhaps with array arguments."""

    def __init__(self, name: str, prior: Any) -> None:
        self._prior = prior
        self._discrete = hasattr(prior.dist, "pmf")
        shape = np.broadcast_shapes(*map(np.shape, [*prior.args, *prior.kwds.values()]))
        self._low, self._high = (np.broadcast_to(end, shape) for end in prior.support())
        if np.isnan(self._low).any():
            raise ModelError(
                f"The prior of '{name}' has arguments that SciPy does not allow: "
                f"{prior.args} {prior.kwds}. Check them; a scale must be positive."
            )
        if (
            self._discrete
            and (prior.ppf(np.linspace(0.01, 0.99, 99).reshape(-1, *[1] * len(shape))) % 1).any()
        ):
            raise ModelError(
                f"The discrete prior of '{name}' has values that are not whole numbers. "
                "Put the prior on an index, and look the value up in the model."
            )
        self._shape = shape
        self.layout = Layout({name: shape}, frozenset([name] if self._discrete else []))
        self.dimension = self.layout.size
        self.discrete = np.full(self.dimension, self._discrete)
        below, above = np.isfinite(self._low), np.isfinite(self._high)
        self._kinds = [below & above, below, above]

    def draw(self, rng: np.random.Generator, count: int) -> Array:
        value = self._prior.rvs(size=(count, *self._shape), random_state=rng)
        if self._discrete:
            free = value + rng.random(value.shape)
        else:
            with np.errstate(all="ignore"):
                up, down = np.log(value - self._low), -np.log(self._high - value)
                free = np.select(self._kinds, [up + down, up, down], value)
        return _finite(free.reshape(count, -1))

    def evaluate(self, coordinates: Array) -> tuple[Array, Array]:
        free = coordinates.reshape(-1, *self._shape)
        with np.errstate(all="ignore"):
            value = self._bounded(free, special.expit)
            if self._discrete:
                log_density = self._prior.logpmf(value)
            else:
                low, high = self._low, self._high
                slope = np.log(high - low) + special.log_expit(free) + special.log_expit(-free)
                log_density = self._prior.logpdf(value) + np.select(
                    self._kinds, [slope, free, -free]
                )
        return value.reshape(len(free), -1), log_density.reshape(len(free), -1).sum(axis=1)

    def values(self, coordinates: jax.Array) -> jax.Array:
        return jnp.ravel(self._bounded(coordinates.reshape(self._shape), jax.nn.sigmoid))

    def _bounded(self, free: Any, expit: Callable[[Any], Any]) -> Any:
        xp = free.__array_namespace__()
        if self._discrete:
            return xp.floor(free)
        both, below, above = self._kinds
        # Branches not taken stay finite, or their gradients would spoil the one taken.
        low, high = np.where(below, self._low, 0), np.where(above, self._high, 0)
        growth = xp.exp(free * (1.0 * below - above))
        one_sided = xp.where(below, low + growth, xp.where(above, high - growth, free))
        return xp.where(both, low + (high - low) * expit(free), one_sided)


def _is_list(node: Any) -> bool:
    """NumPyro keeps a list of numbers as it is, and then cannot compute with it."""
    return isinstance(node, list) and bool(node) and numbers(node) is not None


def _widened(leaf: Any) -> Any:
    """Arguments made before float64 was switched on would otherwise round every draw."""
    is_single = hasattr(leaf, "dtype") and leaf.dtype == np.float32
    return np.asarray(leaf, np.float64) if is_single or _is_list(leaf) else leaf


def _finite(coordinates: Array) -> Array:
    return np.nan_to_num(coordinates, nan=np.nan, posinf=_FURTHEST, neginf=-_FURTHEST)
