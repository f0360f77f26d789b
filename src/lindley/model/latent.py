"""Integrate out what each experiment draws afresh, such as a subject's own effects."""

from collections.abc import Mapping
from typing import Any, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.nn import logsumexp
from scipy import special

from lindley.arrays import Array
from lindley.errors import LindleyError, ModelError
from lindley.model.climbing import climb
from lindley.model.experiment import Experiment
from lindley.model.likelihood import Likelihood
from lindley.model.marginals import NumPyroMarginals
from lindley.model.prior import recognised
from lindley.seeds import stream

MAX_LATENTS = 20
_MOST_VALUES = 1024
_RAREST = -70  # the log probability of a discrete value that still counts
_WIDE, _CLOSE = 1.5, 1.25  # the spread of nodes over the latents' prior, and around a mode
_WIDE_NODES = 12


class Nodes:
    """Where the latents are evaluated. Continuous ones are in units of their prior's spread."""

    def __init__(self, latent: Mapping[str, Any], likelihood: Likelihood) -> None:
        known = {name: recognised(name, each) for name, each in latent.items()}
        self.marginals = NumPyroMarginals(_checked(known, likelihood))
        drawn = self.marginals.draw(stream(0, "latent"), 2**16)
        self.is_discrete, size = self.marginals.discrete.all(), self.marginals.dimension
        if self.is_discrete:
            self.values, self.log_weights = _enumerated(self.marginals, np.floor(drawn))
        else:
            low, self.centre, high = np.quantile(drawn, special.ndtr([-1, 0, 1]), axis=0)
            self.spread = (high - low) / 2
            self.wide = _WIDE * _normal_nodes(_WIDE_NODES, size)
            self.close = _CLOSE * _normal_nodes(12 if size == 1 else 32, size)
        if size > MAX_LATENTS:
            raise _too_many()


@final
class Integrated(Experiment):
    """`full` takes the parameters followed by the latents.

    Continuous latents are integrated around their mode, for each outcome and parameter vector.
    """

    full: Likelihood
    nodes: Nodes = eqx.field(static=True)

    def sample(self, key: jax.Array, parameters: jax.Array, design: jax.Array) -> jax.Array:
        first, second = jax.random.split(key)
        marginals = self.nodes.marginals
        latents = jax.vmap(marginals.values)(marginals.sample(first, len(parameters)))
        return self.full.sample(second, jnp.hstack([parameters, latents]), design)

    def score(self, outcomes: jax.Array, parameters: jax.Array, design: jax.Array) -> jax.Array:
        def add(total: jax.Array, node: Any) -> Any:
            rows = jnp.hstack([parameters, jnp.tile(node[0], (len(parameters), 1))])
            return jnp.logaddexp(total, node[1] + self.full.score(outcomes, rows, design)), None

        if self.nodes.is_discrete:
            start = jnp.full((len(outcomes), len(parameters)), -jnp.inf)
            table: jax.Array = jax.lax.scan(
                add, start, (self.nodes.values, self.nodes.log_weights)
            )[0]
        else:
            row = jax.vmap(self._integral, (None, 0, None))
            table = jax.lax.map(lambda outcome: row(outcome, parameters, design), outcomes)
        return table

    def support(self) -> Array | None:
        return self.full.support()

    def check_marks(self, marks: Array) -> None:
        self.full.check_marks(marks)

    @property
    def is_normalised(self) -> bool:
        return True

    @property
    def is_differentiable(self) -> bool:
        return bool(self.nodes.is_discrete) and self.full.is_differentiable

    @property
    def cost(self) -> float:
        return len(self.nodes.values) if self.nodes.is_discrete else 4 * len(self.nodes.close)

    def invalid(self, parameters: Array, design: Array) -> LindleyError:
        marginals = self.nodes.marginals
        typical = np.median(marginals.evaluate(marginals.draw(stream(0, "latent"), 101))[0], axis=0)
        return self.full.invalid(np.append(parameters, typical), design)

    def _integral(self, outcome: jax.Array, row: jax.Array, design: jax.Array) -> jax.Array:
        nodes, size = self.nodes, len(self.nodes.centre)

        def values(position: jax.Array) -> jax.Array:
            return jnp.append(row, nodes.marginals.values(nodes.centre + nodes.spread * position))

        def joint(position: jax.Array) -> jax.Array:
            score = self.full.score(outcome[None], values(position)[None], design)[0, 0]
            return score + nodes.marginals.at(nodes.centre + nodes.spread * position)[1]

        def height(position: jax.Array) -> jax.Array:
            return jnp.nan_to_num(joint(position), nan=-jnp.inf, neginf=-jnp.inf)

        def precision(position: jax.Array) -> Any:
            function = self.full.function
            # A partial outcome tells less than expected, and a sampled expectation is slow.
            if function.has_exact_fisher and len(outcome) == function.outcomes.size:
                return self.full.fisher(jax.random.key(0), values, position, design) + np.eye(size)
            observed = jnp.nan_to_num(-jax.hessian(joint)(position))
            is_peak = jnp.isfinite(jnp.linalg.cholesky(observed - 0.05 * np.eye(size))).all()
            return jnp.where(is_peak, observed, jnp.diag(jnp.abs(observed).sum(axis=1) + 1))

        far = jax.vmap(joint)(jnp.asarray(nodes.wide))
        usable = jnp.nan_to_num(far, nan=-jnp.inf, neginf=-jnp.inf)
        mode, factor, _ = climb(
            height, precision, jnp.asarray(nodes.wide)[usable.argmax()], np.ones(size, bool)
        )
        close = mode + jax.scipy.linalg.solve_triangular(factor.T, nodes.close.T).T
        points = jnp.vstack([nodes.wide, close])
        distances = jnp.square((points - mode) @ factor).sum(axis=1)
        log_volume = jnp.log(jnp.diag(factor)).sum()
        proposed = jnp.logaddexp(
            np.log(len(nodes.wide) / _WIDE**size) - jnp.square(points / _WIDE).sum(axis=1) / 2,
            np.log(len(close) / _CLOSE**size) - distances / _CLOSE**2 / 2 + log_volume,
        )
        total = logsumexp(jnp.append(usable, jax.vmap(height)(close)) - proposed)
        # Over the same sum for the Gaussian at the mode, so that the nodes' own error cancels.
        gaussian = logsumexp(log_volume - distances / 2 - size * np.log(2 * np.pi) / 2 - proposed)
        return jnp.where(
            jnp.isnan(far).all(), jnp.nan, total - gaussian + np.log(nodes.spread).sum()
        )


def _enumerated(marginals: NumPyroMarginals, drawn: Array) -> tuple[Array, Array]:
    """Every combination but those far too rare to matter, with its log probability."""
    usual, axes = drawn[marginals.evaluate(drawn + 0.5)[1].argmax()], []
    for index, seen in enumerate(drawn.T):
        line = np.tile(usual, (2 * _MOST_VALUES, 1))
        line[:, index] += np.arange(-_MOST_VALUES, _MOST_VALUES)
        axes.append(np.union1d(line[marginals.evaluate(line + 0.5)[1] > _RAREST, index], seen))
    if sum(np.log2(len(axis)) for axis in axes) > 20:
        raise _too_many()
    values, logs = marginals.evaluate(
        np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, len(axes)) + 0.5
    )
    order = np.argsort(-np.nan_to_num(logs, nan=-np.inf))
    if np.nansum(np.exp(logs[order[_MOST_VALUES:]])) > 1e-12:
        raise _too_many()
    kept = order[:_MOST_VALUES][logs[order[:_MOST_VALUES]] > _RAREST]
    return values[kept], logs[kept]


def _too_many() -> ModelError:
    return ModelError(
        f"A likelihood takes at most {MAX_LATENTS} latent numbers, or {_MOST_VALUES:,} "
        "combinations of discrete ones. Use fewer, or give the model a simulator= alone."
    )


def _normal_nodes(count: int, size: int) -> Array:
    """Evenly spread standard normal points, in opposite pairs."""
    rng, half = stream(0, "nodes"), count // 2
    shares = 0.5 + (np.arange(half) + 0.5) / count
    sides = rng.choice([-1, 1], (half, size))
    points = sides * special.ndtri(rng.permuted(np.tile(shares, (size, 1)), axis=1).T)
    if half > size:
        points = points @ np.linalg.inv(np.linalg.cholesky(points.T @ points / half)).T
    return np.vstack([points, -points])


def _checked(known: dict[str, Any], likelihood: Likelihood) -> dict[str, Any]:
    remedy = "or give the model a simulator= alone, which takes any latents."
    if not all(isinstance(each, dist.Distribution) for each in known.values()):
        raise ModelError(
            "A likelihood is compiled together with its latents. Give them as NumPyro "
            f"distributions, {remedy}"
        )
    kinds = {each.support.is_discrete for each in known.values()}
    if len(kinds) > 1:
        raise ModelError(
            "A likelihood's latents must be all continuous or all discrete. Return a mixture "
            f"distribution in place of the discrete ones, {remedy}"
        )
    if kinds == {False} and not likelihood.is_differentiable:
        raise ModelError(
            "Continuous latents need a likelihood that JAX can differentiate. Replace its while "
            f"loop or callback, {remedy}"
        )
    return known
