"""Metropolis moves that spread resampled particles over their target."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from lindley.arrays import Array
from lindley.model.mixture import Mixture
from lindley.model.prior import Points

_DECORRELATED = 0.85  # the share of two independent draws' squared distance to travel


class Cloud(NamedTuple):
    """Particles on a bridge whose log density at `power` is `start + power * change`."""

    points: Points
    start: Array
    change: Array

    def take(self, index: Array) -> "Cloud":
        return Cloud(self.points.take(index), self.start[index], self.change[index])

    def log_target(self, power: float) -> Array:
        return self.start + power * self.change


Bridge = Callable[[Array], Cloud]
"""Evaluates coordinates (n, d)."""


def move(rng: np.random.Generator, cloud: Cloud, bridge: Bridge, power: float) -> Cloud:
    """Move equally weighted particles until they have forgotten where they began.

    Draws from a fitted mixture jump between modes, and usually do the whole job. Differences
    between particles, at many scales, work where the mixture fits badly.
    """
    origin = cloud.points.coordinates
    variance = origin.var(axis=0)
    for sweep in range(8 + min(2 * origin.shape[1], 50)):
        here = cloud.points.coordinates
        if sweep % 4 == 0:
            mixture = Mixture.fit(rng, here)
        there = mixture.draw(rng, len(here))
        correction = mixture.log_density(here) - mixture.log_density(there)
        cloud = _step(rng, cloud, bridge(there), power, correction)
        travelled = np.square(cloud.points.coordinates - origin).mean(axis=0)
        stayed = (cloud.points.coordinates[:, 0] == origin[:, 0]).mean()
        if (travelled >= 2 * _DECORRELATED * variance).all() and stayed < 1 - _DECORRELATED:
            break
        there = _differential(rng, cloud.points.coordinates)
        cloud = _step(rng, cloud, bridge(there), power, np.zeros(len(there)))
    return cloud


def _differential(rng: np.random.Generator, here: Array) -> Array:
    count, dimension = here.shape
    difference = here[rng.integers(count, size=count)] - here[rng.integers(count, size=count)]
    usual = 2.38 / np.sqrt(2 * dimension)
    # A whole difference carries a particle from one mode to the same place in another.
    scales = np.array([1.0, usual, usual, usual, usual / 3, usual / 10, usual / 100, usual / 1000])
    step = scales[rng.integers(len(scales), size=count), None] * difference
    if dimension > 1:
        # Changing few coordinates at a time suits discrete parameters and many dimensions.
        sparse = rng.random((count, 1)) < 0.25
        step = np.where(sparse, difference * (rng.random(here.shape) < 1 / dimension), step)
    proposed: Array = here + step
    return proposed


def _step(
    rng: np.random.Generator, cloud: Cloud, proposed: Cloud, power: float, correction: Array
) -> Cloud:
    with np.errstate(invalid="ignore"):
        gain = proposed.log_target(power) - cloud.log_target(power) + correction
    accepted = gain > -rng.standard_exponential(len(gain))

    def pick(new: Array, old: Array) -> Array:
        return np.where(accepted if new.ndim == 1 else accepted[:, None], new, old)

    points = Points(*map(pick, proposed.points, cloud.points))
    return Cloud(points, pick(proposed.start, cloud.start), pick(proposed.change, cloud.change))
