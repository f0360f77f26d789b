"""Small models with answers in closed form."""

from functools import cache

import numpy as np
import numpyro.distributions as dist

import lindley as ly

PARTICLE_ERROR = 4096**-0.5
"""A posterior mean's standard error, in posterior sds: at least half of 8,192 particles count."""


@cache
def linear_gaussian(noise=1.0, centre=0.0, high=1000.0):
    """theta ~ N(centre, 1) and y ~ N(centre + d (theta - centre), noise)."""
    return ly.Model(
        {"theta": dist.Normal(centre, 1.0)},
        {"d": ly.Real(0, high)},
        likelihood=lambda theta, d: dist.Normal(centre + d * (theta - centre), noise),
    )


def gaussian_eig(*designs):
    return np.log1p(np.square(designs).sum()) / 2


death = cache(ly.problems.death)


def assert_moments(posterior, name, mean, std, error=PARTICLE_ERROR):
    assert abs(posterior.mean()[name] - mean) < 4 * error * std
    assert abs(posterior.std()[name] / std - 1) < 4 * error


def assert_estimate(estimate, exact, tolerance=0.02):
    """Within the promised tolerance, and within the estimate's own error."""
    miss = np.abs(estimate.value - exact)
    assert np.all(miss < tolerance), miss
    assert np.all(miss < 4.5 * estimate.stderr + 1e-3), (miss, estimate.stderr)
