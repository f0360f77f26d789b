"""How well a surrogate predicts runs that it was not trained on."""

from typing import NamedTuple

import numpy as np
from scipy import special

from lindley.arrays import Array

_SIGNIFICANT = 3.5  # standard errors


class Assessment(NamedTuple):
    """The first two measures are zero unless held-out runs show them beyond chance."""

    missed: float
    """Nats in the parameters and the design that the surrogate takes for noise."""
    miscalibration: float
    """The largest error in a predicted cumulative probability."""
    invented: float
    """Nats of noise in the training runs that the surrogate takes for signal."""

    @property
    def is_poor(self) -> bool:
        return self.missed > 0.05 or self.invented > 0.15 or self.miscalibration > 0.04


def assess(rng: np.random.Generator, shares: Array, twins: Array, optimism: float) -> Assessment:
    """`shares` (n, 2, d) are the predicted probabilities below each outcome's two edges.

    They are NaN for outputs that a failed run lacks. `twins` indexes each run that has the same
    inputs as the next. A right prediction puts an outcome at a uniform rank. It also leaves the
    ranks of twins independent, which exposes a surrogate that is calibrated but blind.
    `optimism` is how much lower a run's loss is when it was trained on than when it was held out.
    """
    low, high = shares[:, 0], shares[:, 1]
    ranks = np.clip(low + rng.random(low.shape) * (high - low), 1e-4, 1 - 1e-4)
    scores = special.ndtri(ranks).T
    return Assessment(
        sum(_shared_information(column[twins], column[twins + 1]) for column in scores),
        max(_distance_from_uniform(column[~np.isnan(column)]) for column in ranks.T),
        max(optimism, 0) / 2,
    )


def _shared_information(first: Array, second: Array) -> float:
    both = ~np.isnan(first + second)
    if both.sum() < 20:
        return 0.0
    pairs = np.stack([first[both], second[both]])
    total = 0.0
    for view in (pairs, np.abs(pairs)):  # a missed location, and a missed spread
        correlation = float(np.corrcoef(view)[0, 1]) if view.std(axis=1).all() else 1.0
        if correlation > _SIGNIFICANT / np.sqrt(both.sum()):
            total = max(total, float(-np.log1p(-min(correlation, 0.999)) / 2))
    return total


def _distance_from_uniform(ranks: Array) -> float:
    if len(ranks) < 20:
        return 0.0
    distance = float(np.abs(np.sort(ranks) - (np.arange(len(ranks)) + 0.5) / len(ranks)).max())
    # Kolmogorov's statistic passes 2.2 by chance once in 8,000; twins make ranks a little alike.
    return distance if distance > 2.2 / np.sqrt(len(ranks)) else 0.0
