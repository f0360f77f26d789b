"""The next design of a study that is under way, where the next round can mend a near miss."""

from functools import partial
from typing import cast

import numpy as np

from lindley import estimators, search
from lindley.arrays import Array
from lindley.estimators.glimpse import SMALLEST, USUAL, Features, glimpse, suits
from lindley.estimators.utility import Variance
from lindley.search.tracking import MAX_DIMENSION, Effort, track
from lindley.study.exact import Exact
from lindley.study.goal import Goal
from lindley.study.options import Options

_LANDMARKS = 32
_HARMONICS = np.arange(1, 6)
_UNRESOLVED = 0.45  # a correction from which the few particles cannot rank the best designs


def applies(goal: Goal) -> bool:
    """To one experiment at a time, with a quick likelihood and the default methods."""
    inference = goal.inference
    model, options = inference.model, inference.options
    if not isinstance(inference, Exact) or len(goal.pending) or model.copies or model.process:
        return False
    is_plain = (
        not (options.target or options.utility or inference.is_rough(1))
        if options.work == 1
        else options.work < 1
    )
    return (
        is_plain
        and options.predictions is None
        and isinstance(options.estimator, estimators.Auto)
        and isinstance(options.search, search.Auto)
        and model.space.size <= MAX_DIMENSION
        and suits(inference.experiment)
    )


def hurried(
    rng: np.random.Generator, goal: Goal, only_once: bool = False
) -> tuple[Array, int] | None:
    """The design and the evaluations spent, or None where only the full search can tell."""
    inference = cast(Exact, goal.inference)
    model, options, belief = inference.model, inference.options, inference.belief()
    space, is_realtime, told = model.space, options.work < 1, inference.told_designs
    size, features = SMALLEST if is_realtime else USUAL, _features(options)
    effort = _effort(space.size, is_realtime, len(told) == 0)
    landmarks = space.to_unit(told[-_LANDMARKS:]) if len(told) else rng.random((3, space.size))
    evaluations, is_sound, designs, gains = 0, True, np.empty(0), np.empty(0)

    def values(points: Array, repeats: int) -> Array:
        nonlocal evaluations, is_sound, designs, gains
        points[:] = model.feasible.repaired(points)
        designs = space.from_unit(points)
        gains, corrections = glimpse(
            rng, inference.experiment, belief.drawn, designs, repeats, size, features
        ).sum(axis=1)
        evaluations += len(points)
        is_sound &= bool(np.isfinite(gains).all())
        gains = gains / model.cost(designs) if model.cost else gains
        is_sound &= bool(corrections[gains.argmax()] < _UNRESOLVED * repeats)
        return np.asarray(gains)

    track(rng, values, landmarks, effort._replace(generations=0) if only_once else effort)
    return (designs[[gains.argmax()]], evaluations) if is_sound else None


def _effort(dimension: int, is_realtime: bool, is_first: bool) -> Effort:
    """A peak in more dimensions is thinner, and there generations count for more than repeats."""
    if is_realtime and not is_first:
        return Effort(16, 16, 2 * dimension - 2, 1)
    if dimension == 1:
        return Effort(64, 32, 3, 2)
    generations = dimension**2
    return Effort(
        128 * (1 + 3 * is_first), 32, generations, max(2, 24 // generations) * (1 + is_first)
    )


def _features(options: Options) -> Features | None:
    return partial(_waves, options) if options.target or options.utility else None


def _waves(options: Options, particles: Array) -> Array:
    """In real time, to explain a few waves over a target's ranks stands in for learning it."""
    values = options.target.values(particles) if options.target else particles
    if isinstance(options.utility, Variance):
        offsets = values - values.mean(axis=0)
        return np.asarray(offsets / (offsets.std() + 1e-300))
    ranks = np.array([np.sort(column).searchsorted(column) for column in values.T]).T
    waves = np.cos(ranks[:, :, None] * (np.pi / len(values) * _HARMONICS)).reshape(len(values), -1)
    return np.asarray(waves - waves.mean(axis=0))
