"""The joint prior over all parameters."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from lindley.arrays import Array
from lindley.errors import ModelError
from lindley.model.layout import Layout
from lindley.model.marginals import Marginals, NumPyroMarginals, SciPyMarginal


class Points(NamedTuple):
    """Parameter vectors, in the coordinates where they move and as the model sees them."""

    coordinates: Array  # (n, dimension), unconstrained
    values: Array  # (n, layout.size)
    log_prior: Array  # (n,), the normalised density of the coordinates

    def take(self, index: Array) -> "Points":
        return Points(*(field[index] for field in self))


class Prior:
    """Independent named parameters, each a scalar or an array."""

    def __init__(self, priors: Mapping[str, Any]) -> None:
        if not isinstance(priors, Mapping) or not priors:
            raise ModelError(
                f"The prior is {priors!r}. Give a dict such as {{'rate': dist.LogNormal(0, 1)}}."
            )
        known = {name: _recognised(name, prior) for name, prior in priors.items()}
        numpyro = {
            name: each for name, each in known.items() if isinstance(each, dist.Distribution)
        }
        self._parts: list[Marginals] = [NumPyroMarginals(numpyro)] if numpyro else []
        self._parts += [SciPyMarginal(name, known[name]) for name in known if name not in numpyro]
        shapes = {name: shape for part in self._parts for name, shape in part.layout.shapes.items()}
        self.layout = Layout(
            {name: shapes[name] for name in priors},
            frozenset().union(*(part.layout.integers for part in self._parts)),
        )
        self.dimension = sum(part.dimension for part in self._parts)
        self.discrete = np.concatenate([part.discrete for part in self._parts])  # by coordinate
        self._order = self.layout.pack(Layout(shapes).split(np.arange(self.layout.size))).astype(
            int
        )

    def draw(self, rng: np.random.Generator, count: int) -> Points:
        points = self.at(np.concatenate([part.draw(rng, count) for part in self._parts], axis=1))
        for name, values in self.layout.split(points.values).items():
            if np.isnan(values).any():
                raise ModelError(f"The prior of '{name}' gives NaN. Check its arguments.")
        return points

    def at(self, coordinates: Array) -> Points:
        values, log_prior, start = [], np.zeros(len(coordinates)), 0
        for part in self._parts:
            value, log_density = part.evaluate(coordinates[:, start : start + part.dimension])
            values.append(value)
            # A density is infinite or NaN only where a value has rounded onto a bound.
            log_prior += np.where(np.isfinite(log_density), log_density, -np.inf)
            start += part.dimension
        return Points(coordinates, np.concatenate(values, axis=1)[:, self._order], log_prior)

    def values(self, coordinates: jax.Array) -> jax.Array:
        """The parameters for one row of coordinates, within a compiled program."""
        pieces = jnp.split(coordinates, np.cumsum([part.dimension for part in self._parts[:-1]]))
        parts = [part.values(piece) for part, piece in zip(self._parts, pieces, strict=True)]
        return jnp.concatenate(parts)[self._order]


def _recognised(name: str, prior: Any) -> Any:
    kind = type(prior).__name__
    if isinstance(prior, dist.Delta | dist.ImproperUniform):
        raise ModelError(
            f"The prior of '{name}' is {kind}, which has no proper density. Give a proper "
            "distribution, or make a known value a constant in the model's function."
        )
    if isinstance(prior, dist.Distribution) or hasattr(getattr(prior, "dist", None), "rvs"):
        return prior
    if kind == "multivariate_normal_frozen":
        return dist.MultivariateNormal(prior.mean, scale_tril=np.linalg.cholesky(prior.cov))
    if kind == "dirichlet_frozen":
        return dist.Dirichlet(np.asarray(prior.alpha, float))
    raise ModelError(
        f"The prior of '{name}' is {prior!r}. Give a NumPyro distribution such as "
        "dist.Normal(0, 1), or a frozen SciPy one such as scipy.stats.norm(0, 1)."
    )
