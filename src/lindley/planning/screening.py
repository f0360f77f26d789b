"""The acquisition function at a low fidelity, for rounds in which a near miss is soon mended."""

from dataclasses import dataclass

import numpy as np

from lindley import estimators, search
from lindley.arrays import Array
from lindley.belief.particles import Belief
from lindley.estimators.screening import (
    DEFAULT_SIZES,
    SampleSizes,
    Unresolved,
    screening_eig,
    target_gains,
    utility_merits,
)
from lindley.experiments.experiment import Experiment
from lindley.planning.acquisition import Acquisition, with_pending
from lindley.planning.expected_utility import Ensemble
from lindley.search.local import MAX_DIMENSION, SearchBudget, local_search

# Each gives the designs in one compiled call, the particles, the outcomes, and whether those are
# stratified. Only a single output can be put in order for strata.
_COARSE = SampleSizes(16, 128, 8, False)
_COSTLY = SampleSizes(16, 128, 16, False)  # where each score is an integral over latents
_VECTORS = SampleSizes(32, 256, 32, False)  # for several outputs, whose draws are the main noise
_TARGET_PARTICLES = 1024  # for a second try, which takes a few milliseconds
_UTILITY_PARTICLES = 256, 2048
_COSTLY_FROM = 16  # times the usual cost of a score

# From these corrections for bias, in nats, so few particles cannot rank the best designs. The
# correction is a half where they resolve nothing.
_MOST_CORRECTION, _MOST_CORRECTION_OF_VECTORS = 0.45, 0.25

# The peak moves little between rounds, so a search starts from so many of the latest designs, or
# from a few guesses if there are none. For a batch it starts from so many combinations of those.
_LANDMARKS, _GUESSES, _BATCHES = 32, 3, 8
_FIRST_ROUND_POINTS, _VECTOR_REPEATS = 4, 3  # a multiplier, and repeats added for each usual one
_TOTAL_REPEATS = 24  # shared among the generations of a search


@dataclass(frozen=True)
class ScreeningObjective:
    """Scores points of the unit cube by the study's own criterion per cost, on few particles."""

    rng: np.random.Generator
    acquisition: Acquisition
    experiment: Experiment  # the new experiments, and then those under way
    belief: Belief
    sizes: SampleSizes
    copies: int  # new experiments

    def search(self, budget: SearchBudget) -> Array:
        """Return the best design that a local search finds, or raise `Unresolved`."""
        rng, space = self.rng, self.acquisition.model.space
        recent = self.acquisition.utility.observed[-_LANDMARKS:]
        landmarks = space.to_unit(recent) if len(recent) else rng.random((_GUESSES, space.size))
        if self.copies > 1:
            landmarks = rng.choice(landmarks, (_BATCHES, self.copies)).reshape(_BATCHES, -1)
        return space.from_unit(local_search(rng, self, landmarks, budget)[None])

    def __call__(self, points: Array, repeats: int) -> Array:
        """Move barred points to allowed ones in place, and score them or raise `Unresolved`."""
        rng, sizes, belief, acquisition = self.rng, self.sizes, self.belief, self.acquisition
        model, options = acquisition.model, acquisition.options
        if model.feasible.is_constrained:
            points[:] = model.feasible.project(points)
        designs = model.space.from_unit(points)
        joint = with_pending(designs, acquisition.pending.ravel())
        corrections = np.zeros(len(points))
        # Only coarse screening has a utility or a target, and it never asks for repeats.
        if options.utility:
            particles = belief.sample_values(rng, sizes.particles)
            gains = utility_merits(rng, self.experiment, particles, joint, sizes, options.utility)
        elif options.target:
            draws = belief.resample(rng, sizes.particles)
            gains = target_gains(rng, self.experiment, draws, joint, sizes, options.target)
        else:
            figures = screening_eig(
                rng, self.experiment, belief.sample_values, joint, repeats, sizes
            )
            gains, corrections = figures.sum(axis=1)
        merits = np.asarray(gains / acquisition.costs(designs))
        most = _MOST_CORRECTION_OF_VECTORS if sizes is _VECTORS else _MOST_CORRECTION
        # Where a value is not finite, the full search says what is wrong with the model.
        if corrections[merits.argmax()] >= most * repeats or not np.isfinite(merits).all():
            raise Unresolved
        return merits

    def budget(self) -> SearchBudget:
        """Allow more generations in more dimensions, where a peak is thinner."""
        dimension = self.copies * self.acquisition.model.space.size
        if self.acquisition.options.effort.screens_coarsely:
            # A cost often puts the best design in a sharp corner, which takes a generation more.
            generations = 2 * dimension - 2 + bool(self.acquisition.model.cost)
            return SearchBudget(16, 16, generations, repeats=1)
        if self.sizes is _COSTLY:
            return SearchBudget(32, 16, generations=dimension + 1, repeats=3)
        generations = max(3, dimension * min(dimension, 6))
        initial, repeats = (64, 2) if dimension == 1 else (128, _TOTAL_REPEATS // generations)
        multiple = 1 + _VECTOR_REPEATS if self.sizes is _VECTORS else 1
        if not len(self.acquisition.utility.observed):  # no earlier design marks the peak
            initial, multiple = initial * _FIRST_ROUND_POINTS, multiple + 1
        return SearchBudget(initial, 32, generations, max(repeats, 2) * multiple)

    def suits_first_round(self) -> bool:
        """Tell whether many dimensions make the full search, which is better there, too slow."""
        is_wide = self.acquisition.model.space.size > 2
        return is_wide and self.copies == 1 and self.sizes is DEFAULT_SIZES


def screening_objectives(
    rng: np.random.Generator, acquisition: Acquisition, copies: int
) -> list[ScreeningObjective]:
    """Return the objectives to try before the full estimator, the cheapest first."""
    model, options, effort = acquisition.model, acquisition.options, acquisition.options.effort
    is_information = not (options.target or options.utility)
    if not (
        (effort.screens_coarsely or (effort.screens_information and is_information))
        and options.predictions is None
        and isinstance(options.estimator, estimators.Auto)
        and isinstance(options.search, search.Auto)
        and copies * model.space.size <= MAX_DIMENSION
        # The screening estimate includes the pending experiments' gain, which no cost may divide.
        and not (model.process or (model.cost and len(acquisition.pending)))
        and (inputs := acquisition.utility.screening_inputs(copies + len(acquisition.pending)))
    ):
        return []
    ensemble, belief = inputs
    return [
        ScreeningObjective(rng, acquisition, ensemble.experiments[0], belief, sizes, copies)
        for sizes in _sample_sizes(acquisition, ensemble)
    ]


def _sample_sizes(acquisition: Acquisition, ensemble: Ensemble) -> list[SampleSizes]:
    options, likelihood = acquisition.options, acquisition.model.likelihood
    is_scalar = ensemble.outputs == 1
    outcomes = 16 if is_scalar else 32
    if options.utility:
        return [SampleSizes(16, count, outcomes, is_scalar) for count in _UTILITY_PARTICLES]
    if options.target:
        return [_COARSE, SampleSizes(16, _TARGET_PARTICLES, outcomes, is_scalar)]
    if options.effort.screens_coarsely:
        return [_COARSE]
    if likelihood and likelihood.capabilities().cost > _COSTLY_FROM:
        return [_COSTLY]
    is_listed = is_scalar or ensemble.experiments[0].support() is not None
    return [DEFAULT_SIZES if is_listed else _VECTORS]
