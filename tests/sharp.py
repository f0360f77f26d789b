"""A linear Gaussian model whose outcomes tell 9 nats each, and its closed forms."""

from functools import cache

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from scipy import special, stats

import lindley as ly

NOISE = 1e-4


def regressors(d, outputs, xp=np):
    return xp.array([[d, 1.0, 0.0], [0.0, 1.0, d * d], [0.002 * (1 - d), 0.0, 1.0]])[:outputs]


@cache
def sharp_model(outputs):
    """It is linear in the logarithms of its parameters, which are standard normal."""

    def likelihood(a, b, c, d):
        return dist.Normal(regressors(d, outputs, jnp) @ jnp.log(jnp.array([a, b, c])), NOISE)

    prior = {name: dist.LogNormal() for name in "abc"}
    return ly.Model(prior, {"d": ly.Real(0, 1)}, likelihood=likelihood)


def information(rows, outputs, d, earlier=(), noise=0.0):
    """About `rows` times the logarithms, seen with `noise`, from `d` after those `earlier`."""
    rows = np.atleast_2d(rows)

    def entropy(designs):
        seen = np.vstack([np.eye(3), *(regressors(each, outputs) / NOISE for each in designs)])
        covariance = rows @ np.linalg.inv(seen.T @ seen) @ rows.T + noise**2 * np.eye(len(rows))
        return np.linalg.slogdet(covariance)[1] / 2

    return entropy(earlier) - entropy([*earlier, d])


def entropy_added(means, weights, sd):
    """By a random mean, to a normal distribution."""
    grid, step = np.linspace(-15, 15, 3001, retstep=True)
    density = stats.norm.pdf(grid[:, None], means, sd) @ weights
    return special.entr(density).sum() * step - stats.norm(0, sd).entropy()
