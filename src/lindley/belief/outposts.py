"""Look for a mode far out in the prior's tail, where no particle has been.

Data that conflict with the prior drag a light-tailed likelihood's particles all the way to them. A
heavy-tailed likelihood, or one that allows for outliers, discounts the first such data, and then
raises a second mode beyond a valley that tempering does not cross (O'Hagan and Pericchi, 2012).
"""

from contextlib import suppress

import numpy as np

from lindley.arrays import Array
from lindley.belief.moves import CAREFUL, Cloud, walked
from lindley.belief.particles import Belief, even_log_weights
from lindley.belief.record_likelihood import RecordLikelihood
from lindley.belief.tempering import Unreachable
from lindley.belief.updating import by_member, rebuild
from lindley.model.prior import Points, Prior

_OUTPOSTS, _CLIMBERS = 2048, 256
_REACH = 12  # of the prior's spreads, to either side; the moves' own proposals go about as far
_DEEPEST = 100  # nats of prior density below the particles', past which a model may break down
_LEAD = 1  # nats of likelihood by which a point must beat every particle
_LIGHTEST = 20  # nats of posterior density below the peak; a lower mode changes no moment
_PRIOR_POWERS = 1 / 64, 1 / 16, 1 / 4, 1, 1
_STEPS = 12  # at each power


def with_far_modes(
    rng: np.random.Generator, belief: Belief, prior: Prior, record: RecordLikelihood, reserve: float
) -> Belief:
    """The posterior of `record` with any such mode, or `belief` itself where there is none."""
    if prior.shares is not None:
        changed = []

        def step(member: Belief, its_prior: Prior) -> Belief:
            found = with_far_modes(rng, member, its_prior, record, reserve)
            changed.append(found is not member)
            return found

        joined = by_member(belief, prior, prior.shares, step)
        return joined if any(changed) else belief

    def scored(points: Points) -> Cloud:
        """The power of this bridge is the prior's, so that climbing can weaken it."""
        scores = record(points.values)
        is_valid = np.isfinite(scores) & np.isfinite(points.log_prior)
        return Cloud(points, np.where(is_valid, scores, -np.inf), points.log_prior)

    to_beat = belief.log_likelihood[np.isfinite(belief.log_weights)].max() + _LEAD
    cloud = scored(_outposts(rng, belief, prior))
    if not (cloud.start > to_beat).any():
        return belief
    cloud = cloud.take(np.argsort(-cloud.start)[:_CLIMBERS])
    for power in _PRIOR_POWERS:
        cloud = walked(rng, cloud, lambda at: scored(prior.at(at)), power, _STEPS, None)
        # A chain that has slid back among the particles has nothing to add.
        ranks = np.argsort(-np.where(cloud.start > to_beat, cloud.log_target(power), -np.inf))
        if not (ahead := ranks[cloud.start[ranks] > to_beat]).size:
            return belief
        cloud = cloud.take(np.resize(ahead[: _CLIMBERS // 2], _CLIMBERS))
    peak = np.max(belief.points.log_prior + belief.log_likelihood)
    if cloud.log_target(1).max() < peak - _LIGHTEST:
        return belief

    count = len(belief)
    far = cloud.points.take(np.arange(count // 2) % _CLIMBERS)
    points = Points.joined([belief.resampled(rng, count - count // 2), far])
    guess = Belief(points, np.zeros(count), even_log_weights(count), 0.0)
    with suppress(Unreachable):
        again = rebuild(rng, guess, prior, record, CAREFUL._replace(reserve=reserve))
        if again.log_evidence > belief.log_evidence - 0.5:
            return again
    return belief


def _outposts(rng: np.random.Generator, belief: Belief, prior: Prior) -> Points:
    """Particles with one coordinate or a few moved far away, so that the others still fit."""
    home = belief.points.take(rng.integers(len(belief), size=_OUTPOSTS))
    shape, (middle, spread) = home.coordinates.shape, prior.outline
    is_moved: Array = rng.random(shape) < 0.5 / prior.dimension
    is_moved[np.arange(_OUTPOSTS), rng.integers(prior.dimension, size=_OUTPOSTS)] = True
    anywhere = middle + spread * rng.uniform(-_REACH, _REACH, shape)
    points = prior.at(np.where(is_moved, anywhere, home.coordinates))
    return points.take(points.log_prior > home.log_prior - _DEEPEST)
