"""Metropolis moves that spread resampled particles over their target."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from lindley.arrays import Array
from lindley.model.mixture import Mixture
from lindley.model.prior import Points


class Care(NamedTuple):
    kept: float  # the share of effective particles below which they are resampled and moved
    decorrelated: float  # the share of two independent draws' squared distance to travel
    most_sweeps: int


CAREFUL, BRISK = Care(0.5, 0.85, 58), Care(0.25, 0.5, 2)


class Cloud(NamedTuple):
    """Particles on a bridge whose log density at `power` is `start + power * change`."""

    points: Points
    start: Array
    change: Array

    def take(self, index: Array) -> "Cloud":
        return Cloud(self.points.take(index), self.start[index], self.change[index])

    @staticmethod
    def joined(clouds: "list[Cloud]") -> "Cloud":
        points, start, change = zip(*clouds, strict=True)
        return Cloud(Points.joined(points), np.concatenate(start), np.concatenate(change))

    def log_target(self, power: float) -> Array:
        return self.start + power * self.change


Bridge = Callable[[Array], Cloud]
"""Evaluates coordinates (n, d)."""


def move(
    rng: np.random.Generator,
    cloud: Cloud,
    bridge: Bridge,
    power: float,
    count: int,
    care: Care = CAREFUL,
) -> Cloud:
    """`count` particles from chains that have forgotten the equally weighted `cloud` they began at.

    Draws from a fitted mixture jump between modes, and usually do the whole job. Differences
    between particles, at many scales, work where the mixture fits badly.
    """
    origin = cloud.points.coordinates
    variance, steps = origin.var(axis=0), -(-count // len(origin))
    sweeps = min(-(-(8 + 2 * origin.shape[1]) // steps), care.most_sweeps)
    for sweep in range(sweeps):
        if sweep * steps % 4 == 0:
            mixture = Mixture.fit(rng, cloud.points.coordinates)
        states = _independent(rng, cloud, bridge, power, mixture, steps)
        cloud = states.take(np.arange(-len(origin), 0))
        travelled = np.square(cloud.points.coordinates - origin).mean(axis=0)
        left = (cloud.points.coordinates[:, 0] != origin[:, 0]).mean()
        is_done = (travelled >= 2 * care.decorrelated * variance).all() and left > care.decorrelated
        if is_done or sweep == sweeps - 1:
            break
        for _ in range(min(steps, care.most_sweeps)):
            cloud = metropolis(
                rng, cloud, bridge(_differential(rng, cloud.points.coordinates)), power
            )
    return states.take(np.arange(-count, 0))


def metropolis(rng: np.random.Generator, cloud: Cloud, proposed: Cloud, power: float) -> Cloud:
    """One step of each chain, for a symmetric proposal."""
    accepted = _accepted(rng, proposed.log_target(power), cloud.log_target(power))
    return Cloud.joined([cloud, proposed]).take(np.arange(len(accepted)) + len(accepted) * accepted)


def _independent(
    rng: np.random.Generator,
    cloud: Cloud,
    bridge: Bridge,
    power: float,
    mixture: Mixture,
    steps: int,
) -> Cloud:
    """Every state of each chain. Proposals do not depend on states, so all are scored at once."""
    chains = len(cloud.start)
    pool = Cloud.joined([cloud, bridge(mixture.draw(rng, steps * chains))])
    ratios = pool.log_target(power) - mixture.log_density(pool.points.coordinates)
    states = [np.arange(chains)]
    for step in range(1, steps + 1):
        rows = states[0] + step * chains
        states.append(np.where(_accepted(rng, ratios[rows], ratios[states[-1]]), rows, states[-1]))
    return pool.take(np.concatenate(states[1:]))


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


def _accepted(rng: np.random.Generator, proposed: Array, present: Array) -> Array:
    return np.asarray(proposed + rng.standard_exponential(len(present)) > present)
