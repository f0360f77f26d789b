"""Look for modes that no particle is near, and that no slope leads the particles to.

One kind lies far out in the prior's tail. A heavy-tailed likelihood, or one that allows for
outliers, discounts the first data that conflict with the prior, and then raises a second mode
beyond a valley (O'Hagan and Pericchi, 2012). The other kind is a needle on a plateau, such as a
narrow resonance in a wide scan, which falls between the particles.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from lindley.arrays import Array
from lindley.belief.moves import CAREFUL, Cloud, metropolis, walked
from lindley.belief.particles import Belief
from lindley.belief.record_likelihood import RecordLikelihood
from lindley.belief.tempering import Unreachable
from lindley.belief.updating import Widened, by_member, rebuild
from lindley.model.prior import Points, Prior

BATCH = 2**16  # draws in a search for needles
_POINTS = 2048  # that are tried in the tail, and that climb
_ENOUGH = 64  # draws on needles, to show how many there are
_REACH = 12  # of the prior's spreads, to either side; the moves' own proposals go about as far
_DEEPEST = 100  # nats of prior density below the particles', past which a model may break down
_LEAD = 1  # nats of likelihood by which a point must beat every particle
_LIGHTEST = 20  # nats of posterior density below the peak; a lower mode changes no moment
_PRIOR_POWERS = 1 / 64, 1 / 8, 1, 1
_STEPS, _MOST_LEGS = 8, 16  # of each kind in one leg of a climb, and legs at each power
_STILL_CLIMBING = 0.2  # nats that the highest point gains in a leg
_FINEST = 1e-8  # of the prior's spreads: the shortest step


@dataclass(frozen=True)
class Search:
    """Each method gives the posterior of `record` with what it found, or else `belief` itself."""

    rng: np.random.Generator
    prior: Prior
    record: RecordLikelihood
    reserve: float

    def in_the_tail(self, belief: Belief) -> Belief:
        return self._each_member(belief, self._far_points)

    def for_needles(self, belief: Belief, unexplained: RecordLikelihood, batches: int) -> Belief:
        """Points are first tried on the few `unexplained` observations alone, which is quick."""

        def hits(member: Belief, prior: Prior) -> Points:
            widened, found = Widened(self.rng, member, prior), list[Points]()
            to_beat = np.nanmax(unexplained(member.points.values)) + _LEAD
            # A widened draw loses up to a few nats of the record's likelihood in each dimension.
            hopeless = member.weights @ np.nan_to_num(member.log_likelihood) - 3 * prior.dimension
            while len(found) < batches and sum(len(x.values) for x in found) < _ENOUGH:
                points = widened.draw(self.rng, BATCH)
                points = points.take(points.log_prior > widened.plausible)
                scores = unexplained(points.values)
                points = points.take(np.flatnonzero(scores > to_beat)[: 2 * _POINTS])
                found.append(points.take(self.record(points.values) > hopeless))
            return Points.joined(found)

        # These fit the other observations only roughly, so they may climb before they are judged.
        return self._each_member(belief, hits, must_lead=False)

    def _each_member(
        self, belief: Belief, starts: Callable[[Belief, Prior], Points], must_lead: bool = True
    ) -> Belief:
        changed = []

        def step(member: Belief, prior: Prior) -> Belief:
            found = self._with_modes(member, prior, starts(member, prior), must_lead)
            changed.append(found is not member)
            return found

        if self.prior.shares is None:
            return step(belief, self.prior)
        joined = by_member(belief, self.prior, self.prior.shares, step)
        return joined if any(changed) else belief

    def _far_points(self, belief: Belief, prior: Prior) -> Points:
        """Particles with one coordinate or a few moved far away, so that the others still fit."""
        home = belief.points.take(self.rng.integers(len(belief), size=_POINTS))
        middle, spread = self.prior.outline
        # Half set out from the particle itself, as the belief may already be far from the middle.
        origins = np.where(np.arange(_POINTS)[:, None] % 2, middle, home.coordinates)
        anywhere = origins + spread * self.rng.uniform(-_REACH, _REACH, origins.shape)
        points = prior.at(np.where(self._few_coordinates(), anywhere, home.coordinates))
        return points.take(points.log_prior > home.log_prior - _DEEPEST)

    def _few_coordinates(self) -> Array:
        dimension = self.prior.dimension
        chosen: Array = self.rng.random((_POINTS, dimension)) < 0.5 / dimension
        chosen[np.arange(_POINTS), self.rng.integers(dimension, size=_POINTS)] = True
        return chosen

    def _with_modes(self, belief: Belief, prior: Prior, starts: Points, must_lead: bool) -> Belief:
        """Climb from `starts`, and weigh the modes that fit the record better than any particle."""
        to_beat = belief.log_likelihood[np.isfinite(belief.log_weights)].max() + _LEAD
        cloud = self._scored(starts)
        kept = cloud.start > (to_beat if must_lead else -np.inf)
        for power in _PRIOR_POWERS:
            if not kept.any():
                return belief
            cloud = self._climbed(_filled(cloud, kept), prior, power)
            kept = cloud.start > to_beat  # the others have slid back among the particles
        heights = cloud.log_target(1)
        peak = max(heights.max(), np.max(belief.points.log_prior + belief.log_likelihood))
        if (kept := kept & (heights > peak - _LIGHTEST)).any():
            care, modes = CAREFUL._replace(reserve=self.reserve), cloud.points.coordinates[kept]
            with suppress(Unreachable):
                again = rebuild(self.rng, belief, prior, self.record, care, modes)
                if again.log_evidence > belief.log_evidence - 0.5:
                    return again
        return belief

    def _climbed(self, cloud: Cloud, prior: Prior, power: float) -> Cloud:
        """Steps of every length spread copies of one point, which differences alone cannot."""

        def bridge(coordinates: Array) -> Cloud:
            return self._scored(prior.at(coordinates))

        for _ in range(_MOST_LEGS):
            highest = cloud.log_target(power).max()
            for _ in range(_STEPS):
                here = cloud.points.coordinates
                lengths = self.prior.outline[1] * _FINEST ** self.rng.random((_POINTS, 1))
                steps = lengths * self._few_coordinates() * self.rng.standard_normal(here.shape)
                cloud = metropolis(self.rng, cloud, bridge(here + steps), power)
                cloud = walked(self.rng, cloud, bridge, power, 1, None)
            if (heights := cloud.log_target(power)).max() < highest + _STILL_CLIMBING:
                break
            cloud = _filled(cloud, heights > heights.max() - _LIGHTEST)
        return cloud

    def _scored(self, points: Points) -> Cloud:
        """The power of this bridge is the prior's, so that a climb can weaken its pull."""
        scores = self.record(points.values)
        is_valid = np.isfinite(scores) & np.isfinite(points.log_prior)
        return Cloud(points, np.where(is_valid, scores, -np.inf), points.log_prior)


def _filled(cloud: Cloud, kept: Array) -> Cloud:
    """As many copies of the `kept` points as make up a full party of climbers."""
    return cloud.take(np.resize(np.flatnonzero(kept), _POINTS))
