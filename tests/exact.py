"""Exact answers for the thesis's problems, computed without Lindley."""

import json
from pathlib import Path

import numpy as np
from scipy import stats

from tests.reference import make_exact

REFERENCE = Path(__file__).with_name("reference")
EXACT = json.loads((REFERENCE / "exact.json").read_text())
VARIABLE = {"linear": "height", "death": "time", "sir": "time"}


def curve(problem, start=0.0):
    """Designs and their exact EIG."""
    pairs = [(float(x), value) for x, value in EXACT[problem].items() if float(x) >= start]
    return [{VARIABLE[problem]: x} for x, _ in pairs], np.array([value for _, value in pairs])


def efficiency(problem, design):
    """The exact EIG of a design, as a share of the best."""
    x, best = design[VARIABLE[problem]], max(EXACT[problem].values())
    if problem == "linear":
        return make_exact.linear([x]) / best
    if problem == "death":
        return make_exact.death(x) / EXACT["death_best"]["eig"]
    # The curve is concave where it matters, so straight lines between its points err low.
    times, values = zip((0, 0), *((float(t), v) for t, v in EXACT["sir"].items()), strict=True)
    return np.interp(round(x, 2), times, values) / best


def death_posterior(times, counts):
    """A fine grid of rates, and the posterior probability of each."""
    rates = np.linspace(1e-4, 8, 16_000)
    shares = -np.expm1(-np.outer(times, rates))
    logs = stats.binom.logpmf(np.asarray(counts)[:, None], 50, shares).sum(axis=0)
    logs += stats.norm.logpdf(rates, 1, 1)
    weights = np.exp(logs - logs.max())
    return rates, weights / weights.sum()


def moments(values, weights):
    mean = weights @ values
    return mean, np.sqrt(weights @ (values - mean) ** 2)


def utilities(values, weights, table):
    """Each utility, for parameter `values` (n, p) and a row of outcome probabilities for each."""
    joint = weights[:, None] * table
    shares = joint.sum(axis=0)
    posteriors = joint[:, shares > 1e-12] / shares[shares > 1e-12]
    shares = shares[shares > 1e-12]
    means = posteriors.T @ values
    second = posteriors.T @ (values[:, :, None] * values[:, None]).reshape(len(values), -1)
    covariances = (
        second.reshape(-1, values.shape[1], values.shape[1]) - means[:, :, None] * means[:, None]
    )
    return {
        "information": make_exact.information(weights, table),
        "precision": shares @ (1 / np.linalg.det(covariances)),
        "variance": shares @ np.trace(covariances, axis1=1, axis2=2),
    }


def death_utilities(time):
    rates, weights = make_exact.death_prior()
    table = stats.binom.pmf(np.arange(51), 50, -np.expm1(-rates * time)[:, None])
    return utilities(rates[:, None], weights, table)


def gaussian_information(rows):
    """The EIG of y ~ N(rows @ theta, 1) with theta ~ N(0, 1)."""
    rows = np.atleast_2d(rows)
    return np.linalg.slogdet(np.eye(rows.shape[1]) + rows.T @ rows)[1] / 2
