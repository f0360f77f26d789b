"""The next design of a study that is under way, where the next round can mend a near miss."""

from functools import partial

import numpy as np

from lindley import estimators, search
from lindley.arrays import Array
from lindley.estimators.glimpse import SMALLEST, USUAL, Features, glimpse, suits
from lindley.estimators.utility import Variance
from lindley.networks.whitening import Whitening
from lindley.search.tracking import MAX_DIMENSION, Effort, track
from lindley.study.exact import Exact
from lindley.study.goal import Goal
from lindley.study.options import Options

LANDMARKS = 32
_UNRESOLVED = 0.3  # a correction from which the few particles cannot rank the best designs


def applies(goal: Goal) -> bool:
    """To one experiment at a time, with a quick likelihood and the default methods."""
    inference = goal.inference
    model, options = inference.model, inference.options
    if not isinstance(inference, Exact) or len(goal.pending) or model.copies or model.process:
        return False
    is_plain = not (options.target or options.utility or inference.is_rough(1)) if options.work == 1 else options.work < 1
    return (
        is_plain
        and options.predictions is None
        and isinstance(options.estimator, estimators.Auto)
        and isinstance(options.search, search.Auto)
        and model.space.size <= MAX_DIMENSION
        and suits(inference.experiment)
    )


def hurried(rng: np.random.Generator, inference: Exact, landmarks: Array) -> tuple[Array, int] | None:
    """The design and the evaluations spent, or None where only the full search can tell."""
    model, options, belief = inference.model, inference.options, inference.belief()
    space, is_realtime = model.space, options.work < 1
    size, features = SMALLEST if is_realtime else USUAL, _features(options)
    effort = Effort(16, 16, 2 * space.size - 2, 1) if is_realtime else Effort(96, 32, 1 + space.size**2 // 2, 4)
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
        return gains

    track(rng, values, landmarks, effort)
    return (designs[[gains.argmax()]], evaluations) if is_sound else None


def _features(options: Options) -> Features | None:
    return partial(_moments, options) if options.target or options.utility else None


def _moments(options: Options, particles: Array) -> Array:
    """In real time, to explain a target's first two moments stands in for learning the target."""
    values = options.target.values(particles) if options.target else particles
    values = values - values.mean(axis=0)
    if isinstance(options.utility, Variance):
        return np.asarray(values / (values.std() + 1e-300))
    moments = values if options.utility else np.hstack([values, np.square(values)])
    return Whitening.fit(moments)(moments)
