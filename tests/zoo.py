"""Black-box models of the kinds that trouble a surrogate, each with an exact EIG.

The exact values come from SciPy's densities by quadrature, or from a closed form.
"""

import json
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special, stats

import lindley as ly
from tests.exact import REFERENCE
from tests.reference.make_exact import information


class Case(NamedTuple):
    model: ly.Model
    designs: list[float]  # values of the variable `x`
    exact: Callable[[float], float]


def black_box(prior, low, high, simulator, **variable):
    design = {"x": ly.Real(low, high, **variable)}
    return ly.Model(prior, design, simulator=simulator, vectorized=True)


def quadrature(prior, table, nodes=1500):
    """The EIG for one parameter, where `table(values)` has a row of cell probabilities for each."""
    scores = np.linspace(-5.5, 5.5, nodes)
    weights = stats.norm.pdf(scores)
    return information(weights / weights.sum(), table(prior.ppf(special.ndtr(scores))[:, None]))


def cells(cdf, edges):
    return np.maximum(np.diff(cdf(np.r_[-np.inf, edges, np.inf])), 0)


def heavy_tails():
    prior, edges = stats.norm(), np.sinh(np.linspace(-9, 9, 3000))
    model = black_box({"a": prior}, 0, 8, lambda a, x, rng: a * x + rng.standard_cauchy(len(a)))
    return Case(
        model,
        [1, 4, 8],
        lambda x: quadrature(prior, lambda a: cells(stats.cauchy(a * x).cdf, edges)),
    )


def bimodal_outcome():
    def simulator(a, x, rng):
        high = rng.random(len(a)) < special.expit(x * a)
        return np.where(high, 3 + a * np.cos(x), -3) + 0.5 * rng.standard_normal(len(a))

    def table(a, x):
        share, edges = special.expit(x * a), np.linspace(-8, 12, 1000)
        high, low = stats.norm(3 + a * np.cos(x), 0.5), stats.norm(-3, 0.5)
        return share * cells(high.cdf, edges) + (1 - share) * cells(low.cdf, edges)

    prior = stats.norm()
    model = black_box({"a": prior}, 0, 4, simulator)
    return Case(model, [0.5, 1.5, 3], lambda x: quadrature(prior, lambda a: table(a, x)))


def multimodal_posterior():
    prior, edges = stats.uniform(0, 2 * np.pi), np.linspace(-2.5, 2.5, 500)
    model = black_box({"a": prior}, 0, 3, lambda a, x, rng: rng.normal(np.sin(a * x), 0.2))

    def exact(x):
        return quadrature(prior, lambda a: cells(stats.norm(np.sin(a * x), 0.2).cdf, edges))

    return Case(model, [0.2, 1, 3], exact)


def narrow_prior():
    size, prior = 10**7, stats.norm(1.5, 0.002)
    model = black_box({"a": prior}, 0.1, 4, lambda a, x, rng: rng.binomial(size, np.exp(-a * x)))

    def exact(x):
        edges = np.round(size * np.exp(-x * np.linspace(1.53, 1.47, 1500)))
        edges = np.unique(edges)
        return quadrature(prior, lambda a: cells(stats.binom(size, np.exp(-a * x)).cdf, edges), 300)

    return Case(model, [0.1, 1, 4], exact)


def wide_counts():
    prior = stats.lognorm(2, scale=np.exp(4))
    model = black_box(
        {"a": prior},
        0.01,
        100,
        lambda a, x, rng: rng.negative_binomial(20, 20 / (20 + a * x)),
        log=True,
    )
    edges = np.unique(np.round(np.geomspace(0.1, 1e10, 2000)))

    def exact(x):
        return quadrature(
            prior, lambda a: cells(stats.nbinom(20, 20 / (20 + a * x)).cdf, edges), 500
        )

    return Case(model, [0.01, 1, 100], exact)


def twelve_outputs():
    times = np.linspace(0, 1, 12)
    noise = 0.7 ** np.abs(np.subtract.outer(range(12), range(12)))

    def basis(x):
        x = np.asarray(x)[..., None]
        return np.stack([np.ones_like(x * times), x * times, np.sin(2 * x * times)], axis=-1)

    def simulator(w, x, rng):
        errors = rng.multivariate_normal(np.zeros(12), noise, len(x))
        return np.einsum("ntk,nk->nt", basis(x), w) + errors

    def exact(x):
        return np.linalg.slogdet(np.eye(3) + basis(x).T @ np.linalg.solve(noise, basis(x)))[1] / 2

    return Case(black_box({"w": stats.norm(np.zeros(3))}, 0, 4, simulator), [0.5, 2, 4], exact)


def wide_sir():
    sir = ly.problems.sir().simulator
    prior = {"beta": stats.uniform(), "gamma": stats.uniform()}
    model = black_box(prior, 0, 3, lambda beta, gamma, x, rng: sir(beta, gamma, x, rng))
    curve = json.loads((REFERENCE / "sir_wide.json").read_text())
    times, values = [0, *map(float, curve)], [0, *curve.values()]
    return Case(model, [0.2, 0.5, 2], lambda x: np.interp(x, times, values))


def detection_limit():
    prior, edges = stats.lognorm(0.5), np.linspace(0.2, 12, 2000)
    model = black_box(
        {"a": prior}, 0, 6, lambda a, x, rng: np.maximum(rng.normal(5 * np.exp(-a * x), 0.3), 0.2)
    )

    def exact(x):
        return quadrature(prior, lambda a: cells(stats.norm(5 * np.exp(-a * x), 0.3).cdf, edges))

    return Case(model, [0.2, 1, 4], exact)


CASES = {
    case.__name__: case
    for case in (
        heavy_tails,
        bimodal_outcome,
        multimodal_posterior,
        narrow_prior,
        wide_counts,
        twelve_outputs,
        wide_sir,
        detection_limit,
    )
}
