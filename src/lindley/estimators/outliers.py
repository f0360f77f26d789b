"""How likely an observation is if it has nothing to do with the parameters."""

import numpy as np

from lindley.arrays import Array
from lindley.estimators.pairs import CHUNK, DESIGNS, pair_sums, sample_outcomes
from lindley.estimators.replicate import STRATA
from lindley.model.experiment import Experiment
from lindley.model.prior import Prior
from lindley.seeds import stream


def outlier_floors(experiment: Experiment, prior: Prior, designs: Array, share: float) -> Array:
    """An outlier's density is flat, at the height of a typical outcome under the prior.

    The result is its logarithm at each design, times the odds of an outlier.
    """
    particles, floors = prior.draw(stream(0, "outliers"), 8 * CHUNK).values, []
    for start in range(0, len(designs), DESIGNS):
        some = designs[start : start + DESIGNS]
        owners = np.tile(np.arange(STRATA), (len(some), 1))
        drawn = sample_outcomes(stream(1, "outliers"), experiment, particles[:CHUNK], some)
        sums = pair_sums(experiment, particles, some, drawn[:, :STRATA], owners).with_own()
        floors.append((sums.peak + np.log(sums.mass / len(particles))).mean(axis=1))
    return np.asarray(np.concatenate(floors) + np.log(share / (1 - share)))
