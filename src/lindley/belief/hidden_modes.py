"""Look for modes that no particle is near, and that no slope leads the particles to.

One kind lies far out in the prior's tail. A heavy-tailed likelihood, or one that allows for
outliers, discounts the first data that conflict with the prior, and then raises a second mode
beyond a valley (O'Hagan and Pericchi, 2012). The other kind is a needle on a plateau, such as a
narrow resonance in a wide scan, which falls between the particles.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np

from lindley.arrays import Array
from lindley.belief import seams
from lindley.belief.moves import CAREFUL, Cloud, metropolis, walked
from lindley.belief.narrow_modes import kernels
from lindley.belief.particles import Belief
from lindley.belief.record_likelihood import RecordLikelihood
from lindley.belief.tempering import Unreachable
from lindley.belief.updating import Widened, better, by_member, rebuild
from lindley.model.mixture import Mixture
from lindley.model.prior import Points, Prior

BATCH = 2**16  # draws in a search for needles
_POINTS = 2048  # that are tried in the tail, and that climb
_ENOUGH = 512  # draws on needles, to show how many there are
_WALKS = 4  # to one seam after another
_REACH = 12  # of the prior's spreads, to either side; the moves' own proposals go about as far
_DEEPEST = 100  # nats of prior density below the particles', past which a model may break down
_LEAD = 1  # nats of likelihood by which a point must beat every particle
_LIGHTEST = 20  # nats of posterior density below the peak; a lower mode changes no moment
_PRIOR_POWERS = 1 / 64, 1 / 8, 1, 1
_STEPS, _MOST_LEGS = 8, 16  # of each kind in one leg of a climb, and legs at each power
_STILL_CLIMBING = 0.2  # nats that the highest point gains in a leg
_FINEST = 1e-8  # of the prior's spreads: the shortest step
_UNCOVERED = 10  # nats by which the posterior's density exceeds the proposal's, at a missed mode
_MOST_LACKING = 0.15  # of the needles


class TooManyNeedles(Exception):
    """Only some of them were found, and those must not stand for all."""


@dataclass(frozen=True)
class Search:
    """Each method gives the posterior of `record` with what it found, or else `belief` itself."""

    rng: np.random.Generator
    prior: Prior
    record: RecordLikelihood
    reserve: float

    def in_the_tail(self, belief: Belief) -> Belief:
        def step(member: Belief, prior: Prior) -> Belief:
            cloud = self._scored(self._far_points(member, prior))
            is_new = partial(_leads, member)
            if summits := self._summits(member, prior, cloud.take(is_new(cloud)), is_new):
                return self._with(member, prior, Mixture.fit(self.rng, summits.points.coordinates))
            return member

        return self._each_member(belief, step)

    def for_needles(
        self, belief: Belief, unexplained: RecordLikelihood, batches: int, is_fullest: bool
    ) -> Belief:
        """Among so many batches of random draws, and along `seams`. May raise `TooManyNeedles`."""

        def step(member: Belief, prior: Prior) -> Belief:
            widened = Widened(self.rng, member, prior)
            hits = partial(self._hits, member, prior, widened, unexplained, batches, is_fullest)

            def excess(cloud: Cloud) -> Array:
                return np.asarray(cloud.log_target(1) - widened.log_density(cloud.points))

            # A mode that explains this observation at the cost of another fits no better in all.
            usual = excess(self._scored(member.resampled(self.rng, _POINTS))).max() + _LEAD

            def is_new(cloud: Cloud) -> Array:
                return np.asarray(_leads(member, cloud) | (excess(cloud) > usual))

            # Hits fit the other observations only roughly, so they climb before they are judged.
            if not (summits := self._summits(member, prior, hits(), is_new)):
                return member
            found = self._with(member, prior, self._covering(summits, prior))
            if found is not member and self._lacks(found, prior, hits()):
                raise TooManyNeedles
            return found

        return self._each_member(belief, step)

    def _each_member(self, belief: Belief, step: Callable[[Belief, Prior], Belief]) -> Belief:
        changed = []

        def watched(member: Belief, prior: Prior) -> Belief:
            changed.append((found := step(member, prior)) is not member)
            return found

        if self.prior.shares is None:
            return step(belief, self.prior)
        joined = by_member(belief, self.prior, self.prior.shares, watched)
        return joined if any(changed) else belief

    def _hits(
        self,
        belief: Belief,
        prior: Prior,
        widened: Widened,
        unexplained: RecordLikelihood,
        batches: int,
        is_fullest: bool,
    ) -> Cloud:
        """Points are first tried on the one `unexplained` observation alone, which is quick."""
        found, held = list[Cloud](), belief.points.values[np.isfinite(belief.log_weights)]
        to_beat = np.nanmax(unexplained(held)) + _LEAD
        # A widened draw loses up to a few nats of the record's likelihood in each dimension.
        hopeless = belief.weights @ np.nan_to_num(belief.log_likelihood) - 3 * prior.dimension

        def count() -> int:
            return sum(len(each.start) for each in found)

        def candidates() -> Iterator[Points]:
            yield from (widened.draw(self.rng, BATCH) for _ in range(batches))
            # A few hits by chance show that there are needles, but not how many.
            if is_fullest or count():
                yield from self._along_seams(belief, prior, widened, unexplained)

        for points in candidates():
            points = points.take(points.log_prior > widened.plausible)
            better = np.flatnonzero(unexplained(points.values) > to_beat)
            cloud = self._scored(points.take(self.rng.permutation(better)[: 2 * _POINTS]))
            found.append(cloud.take(cloud.start > hopeless))
            if count() >= _ENOUGH:
                break
        return Cloud.joined(found)

    def _along_seams(
        self, belief: Belief, prior: Prior, widened: Widened, unexplained: RecordLikelihood
    ) -> Iterator[Points]:
        """A spot in a plane lies on two seams, so each walk sets out from the end of the last."""
        here = belief.resampled(self.rng, _POINTS).coordinates
        for _ in range(_WALKS if prior.dimension > 1 else 1):
            anywhere = widened.draw(self.rng, _POINTS).coordinates
            ends = np.where(self._few_coordinates(), anywhere, here)
            path = list(seams.approaches(self.rng, prior, unexplained, here, ends))
            here = path[-1].coordinates
            yield Points.joined(path)

    def _lacks(self, belief: Belief, prior: Prior, again: Cloud) -> bool:
        """Whether many good hits of a second search lie on needles that `belief` does not have."""
        again = again.take(again.start > belief.weights @ np.nan_to_num(belief.log_likelihood) - 2)
        covering = self._covering(self._scored(belief.resampled(self.rng, _POINTS)), prior)
        if not len(again.start):
            return False
        excess = again.log_target(1) - covering.log_density(again.points.coordinates)
        return bool((excess > belief.log_evidence + _UNCOVERED).mean() > _MOST_LACKING)

    def _covering(self, cloud: Cloud, prior: Prior) -> Mixture:
        """A fitted mixture follows ridges, and kernels part the teeth of a comb."""
        narrow = kernels(self.rng, cloud, partial(self._bridge, prior), self.prior.outline[1])
        return Mixture.fit(self.rng, cloud.points.coordinates).blended(narrow, 0.5)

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

    def _summits(
        self, belief: Belief, prior: Prior, cloud: Cloud, is_new: Callable[[Cloud], Array]
    ) -> Cloud | None:
        """Climb from `cloud`, and keep what has not slid back among the particles of `belief`."""
        kept = np.ones(len(cloud.start), bool)
        for power in _PRIOR_POWERS:
            if not kept.any():
                return None
            cloud = self._climbed(_filled(cloud, kept), prior, power)
            kept = is_new(cloud)
        heights = cloud.log_target(1)
        peak = max(heights.max(), np.max(belief.points.log_prior + belief.log_likelihood))
        return _filled(cloud, kept) if (kept := kept & (heights > peak - _LIGHTEST)).any() else None

    def _with(self, belief: Belief, prior: Prior, modes: Mixture) -> Belief:
        with suppress(Unreachable):
            care = CAREFUL._replace(reserve=self.reserve)
            return better(rebuild(self.rng, belief, prior, self.record, care, modes), belief)
        return belief

    def _climbed(self, cloud: Cloud, prior: Prior, power: float) -> Cloud:
        """Steps of every length spread copies of one point, which differences alone cannot."""
        bridge = partial(self._bridge, prior)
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

    def _bridge(self, prior: Prior, coordinates: Array) -> Cloud:
        return self._scored(prior.at(coordinates))

    def _scored(self, points: Points) -> Cloud:
        """The power of this bridge is the prior's, so that a climb can weaken its pull."""
        scores = self.record(points.values)
        is_valid = np.isfinite(scores) & np.isfinite(points.log_prior)
        return Cloud(points, np.where(is_valid, scores, -np.inf), points.log_prior)


def _leads(belief: Belief, cloud: Cloud) -> Array:
    """Which points fit the record better than any particle."""
    best = belief.log_likelihood[np.isfinite(belief.log_weights)].max()
    return np.asarray(cloud.start > best + _LEAD)


def _filled(cloud: Cloud, kept: Array) -> Cloud:
    """As many copies of the `kept` points as make up a full party of climbers."""
    return cloud.take(np.resize(np.flatnonzero(kept), _POINTS))
