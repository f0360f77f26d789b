"""The next designs of a study that is under way, where the next round can mend a near miss."""

from functools import partial

import numpy as np

from lindley import estimators, search
from lindley.arrays import Array
from lindley.estimators.glimpse import USUAL, Features, Size, glimpse
from lindley.estimators.utility import Variance
from lindley.search.tracking import MAX_DIMENSION, Effort, track
from lindley.study.exact import Exact
from lindley.study.goal import Goal, beside
from lindley.study.options import Options

_LANDMARKS = 32
_HARMONICS = np.arange(1, 6)
_SMALLEST, _COSTLY, _VECTORS = (
    Size(16, 128, 8, False),
    Size(16, 128, 16, False),
    Size(32, 256, 32, False),
)


def applies(goal: Goal) -> bool:
    """With a likelihood and the default methods."""
    inference = goal.inference
    model, options = inference.model, inference.options
    return (
        isinstance(inference, Exact)
        and (options.work < 1 or (options.work == 1 and not (options.target or options.utility)))
        and options.predictions is None
        and isinstance(options.estimator, estimators.Auto)
        and isinstance(options.search, search.Auto)
        and not (model.process or (model.cost and len(goal.pending)))
    )


def prepare(rng: np.random.Generator, goal: Goal) -> None:
    """Compile what a later round will need."""
    if applies(goal) and isinstance(inference := goal.inference, Exact):
        copies = inference.model.copy_count
        if copies * inference.model.space.size <= MAX_DIMENSION:
            _tracked(rng, inference, goal.pending, copies, Effort(16, 16, 0, 1))


def hurried(rng: np.random.Generator, goal: Goal, copies: int) -> tuple[Array, int] | None:
    """So many single designs and the evaluations spent, or None where the full search must tell."""
    inference = goal.inference
    dimension, is_first = copies * inference.model.space.size, not len(inference.told_designs)
    if not (isinstance(inference, Exact) and applies(goal)) or dimension > MAX_DIMENSION:
        return None
    size = _size(inference, copies + len(goal.pending))
    # A first design gets the full search, unless many dimensions make that slow and this as good.
    if is_first and (dimension <= 2 or copies > 1 or size is not USUAL):
        return None
    return _tracked(rng, inference, goal.pending, copies, _effort(dimension, size, is_first))


def _size(inference: Exact, together: int) -> Size:
    if inference.options.work < 1:
        return _SMALLEST
    if inference.experiment.cost > 16:
        return _COSTLY
    experiments, outputs = inference.members(together)
    return USUAL if outputs == 1 or experiments[0].support() is not None else _VECTORS


def _effort(dimension: int, size: Size, is_first: bool) -> Effort:
    """A peak in more dimensions is thinner, and there generations count for more than repeats."""
    if size is _SMALLEST:
        return Effort(16, 16, 2 * dimension - 2, 1)
    if size is _COSTLY:
        return Effort(32, 16, dimension + 1, 3)
    generations = max(3, dimension * min(dimension, 6))
    repeats = 2 if dimension == 1 else max(2, 24 // generations)
    first = 64 if dimension == 1 else 128
    return Effort(
        first * (1 + 3 * is_first),
        32,
        generations,
        repeats * (1 + is_first + 3 * (size is _VECTORS)),
    )


def _tracked(
    rng: np.random.Generator, inference: Exact, pending: Array, copies: int, effort: Effort
) -> tuple[Array, int] | None:
    model, belief, together = inference.model, inference.belief(), copies + len(pending)
    (experiment,), space = inference.members(together).experiments, model.space
    size, features = _size(inference, together), _features(inference.options)
    # From this correction on, the few particles cannot rank the best designs.
    unresolved = 0.25 if size is _VECTORS else 0.45
    evaluations, is_sound, designs = 0, True, np.empty(0)

    def values(points: Array, repeats: int) -> Array:
        nonlocal evaluations, is_sound, designs
        if model.feasible.is_constrained:
            points[:] = model.feasible.repaired(points)
        designs = space.from_unit(points)
        whole = beside(designs, pending.ravel()) if len(pending) else designs
        gains, corrections = glimpse(
            rng, experiment, belief.drawn, whole, repeats, size, features
        ).sum(axis=1)
        evaluations += len(points)
        is_sound &= bool(np.isfinite(gains).all())
        gains = gains / model.cost(designs) if model.cost else gains
        is_sound &= bool(corrections[gains.argmax()] < unresolved * repeats)
        designs = designs[gains.argmax()]
        return np.asarray(gains if is_sound else gains * np.nan)

    told = inference.told_designs[-_LANDMARKS:]
    landmarks = space.to_unit(told) if len(told) else rng.random((3, space.size))
    if copies > 1:
        landmarks = rng.choice(landmarks, (8, copies)).reshape(8, -1)
    track(rng, values, landmarks, effort)
    return (designs.reshape(copies, -1), evaluations) if is_sound else None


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
