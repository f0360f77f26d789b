"""Find the modes of a likelihood that oscillates, such as the aliases of a frequency.

Early observations leave thousands of modes, and the particles cannot hold the light ones. Later
observations rule out nearly all, and a light one that survives can then set the standard deviation.
It fits no better than the others, so nothing is left unexplained to show that it is missing. A fine
scan along the parameter finds it, as a periodogram would. The method is Lindley's own.
"""

from dataclasses import replace
from itertools import cycle
from typing import NamedTuple

import numpy as np
import scipy

from lindley.arrays import Array
from lindley.belief.data_likelihood import DataLikelihood
from lindley.belief.kernels import TemperedParticles
from lindley.belief.newton import NewtonAscent
from lindley.belief.particles import NEGLIGIBLE, Belief
from lindley.belief.posterior import z_scores
from lindley.belief.smc import search_target
from lindley.distributions.gaussian_mixture import GaussianMixture
from lindley.priors.prior import Prior

# These govern the scan.
_MAX_AXES = 64  # the cost of a Newton step grows as their square
_KNOTS = 128  # points along each axis in the first look, which every reported posterior pays for
_RUGGED = 12  # peaks among those points; a likelihood that varies faster than them shows about 40
_CROWD = 200  # peaks along one axis, which leave each only ten of the particles' chains
_PROMINENT = 0.01  # nats above the lower neighbour, which rounding on a plateau does not reach
_REACH = 7  # of the prior's spreads, to either side, where a Gaussian has fallen by 24 nats
_PER_PEAK = 8  # points of a grid; one that is too coarse shows a peak in every three
_JITTER = 0.7  # of a cell; a regular grid could fall in step with an oscillation and hide it
_LINES = 16  # if there are other parameters; more would try more phases, on a coarser grid
_PARTICLE_LINES = 4  # of those keep a particle's values, which already fit the record
_REDRAWN = 3  # coordinates of each other line, on average; with more, nothing would fit

# These govern the ascents from the scan's peaks, and bound their time and memory.
_MIN_ASCENTS, _MAX_ASCENTS = 16, 4096
_MAX_EVALUATED = 2**18  # points in one step of all the ascents
# Each stage has the share of the ascents that go on, and whether others start beside them.
_STAGES = (1, False), (1 / 4, True), (1 / 8, True), (1 / 8, False)
# An ascent can make up for a poor fit, but not for a low prior. So every other line ranks its peaks
# under a weakened likelihood, or remote ones that happen to suit the line would take every place.
_EXPONENTS = 1, 1 / 16
_STEPS = 3  # in each stage; Newton's method needs few near a mode
_HOPELESS = 120  # nats of density, which an ascent will not make up after its first stage

# These govern the proposal that covers the modes.
_MAX_COMPONENTS = 192  # each adds to the cost of the proposal's density
_BLUR = 1.3  # a proposal is safer too wide than too narrow
_NEAR = 6  # standard deviations, within which a posterior with one mode has all its mass
_SLIGHT = 10  # nats below the foremost mode; all those that are lower change no moment together


class Aliases(NamedTuple):
    """The modes that a scan found."""

    mixture: GaussianMixture  # has a component at each
    are_near: bool  # whether they may be no more than the top of a simple posterior
    are_many: bool  # whether some that matter have no component


def find_aliases(
    rng: np.random.Generator, belief: Belief, prior: Prior, record: DataLikelihood, budget: int
) -> Aliases | None:
    """Scan about `budget` points at most for modes. A smooth likelihood gives None."""
    return _Scan(rng, belief, prior, record).run(budget)


def has_many_aliases(
    rng: np.random.Generator, belief: Belief, prior: Prior, record: DataLikelihood
) -> bool:
    """Say whether the likelihood has more peaks than the particles can share the mass among."""
    if prior.model_probs is not None:
        return any(
            each.log_evidence > -np.inf and has_many_aliases(rng, each, prior.given(index), record)
            for index, each in enumerate(belief.members(prior.model_probs))
        )
    return _Scan(rng, belief, prior, record).is_crowded()


class _Scan:
    """Evaluates the likelihood along lines that are parallel to the axes."""

    def __init__(
        self, rng: np.random.Generator, belief: Belief, prior: Prior, record: DataLikelihood
    ) -> None:
        """Take a first look, which finds the axes along which the likelihood oscillates."""
        self.rng, self.belief, self.prior = rng, belief, prior
        self.target = search_target(prior, record)
        # The lines on which peaks are counted pass through this particle.
        self._anchor = belief.resample(rng, 1).coordinates[0]
        self._knots = self._draw_knots()
        self._rugged_axes = self._find_rugged_axes() if prior.dimension <= _MAX_AXES else []
        self._grids: dict[int, Array] = {}

    def run(self, budget: int) -> Aliases | None:
        self._grids = {axis: self._resolve(axis, budget) for axis in self._rugged_axes}
        if not self._grids:
            return None
        modes = self._ascend(budget)
        heights = self._influence(modes.particles, modes.particles.log_target())
        modes = modes.take(heights > self.belief.peak - NEGLIGIBLE)
        if not len(influence := self._influence(modes.particles, modes.log_masses())):
            return None
        kept = modes.take(rows := np.argsort(-influence)[:_MAX_COMPONENTS])
        mixture = GaussianMixture.of_kernels(kept.particles.coordinates, _BLUR * kept.factors)
        # Each mode gets some draws, and those that set the mean or a variance get more.
        log_shares = [np.zeros(len(rows)), kept.log_masses(), influence[rows]]
        return Aliases(
            replace(mixture, shares=scipy.special.softmax(log_shares, axis=1).mean(axis=0)),
            are_near=bool(self._squared_distances(kept.particles).max() < _NEAR**2),
            are_many=bool((influence > influence.max() - _SLIGHT).sum() > _MAX_COMPONENTS),
        )

    def is_crowded(self) -> bool:
        counts = np.full(_KNOTS - 1, 4 * _PER_PEAK)
        return any(self._subdivide(axis, counts)[1].sum() > _CROWD for axis in self._rugged_axes)

    def _ascend(self, budget: int) -> NewtonAscent:
        """Climb from the most influential peaks of the lines, and drop ever more on the way."""
        axes = np.resize(self._rugged_axes, self._line_count)
        per_step = min(budget // 4, _MAX_EVALUATED)
        affordable = per_step // NewtonAscent.cost(self.prior.dimension)
        count = min(max(affordable, _MIN_ASCENTS), _MAX_ASCENTS)
        # Peaks are compared within a line, as its other coordinates set how well any of them fits.
        lines = zip(map(self._peaks, axes, self._line_anchors(len(axes))), cycle(_EXPONENTS))
        peaks = [self._foremost(line, -(-count // len(axes)), power) for line, power in lines]
        # Particles climb too, so that the modes which they hold are weighed as exactly as the rest.
        held = self.target(self.belief.resample(self.rng, count // _MIN_ASCENTS).coordinates)
        starts = TemperedParticles.joined([*peaks, held])
        for share, is_doubled in _STAGES:
            starts = self._foremost(starts, int(share * count))
            if is_doubled:
                starts = TemperedParticles.joined([starts, self._beside(starts)])
            ascent = NewtonAscent.start(starts, self._strides(starts))
            for _ in range(_STEPS):
                ascent = ascent.step(self.target)
            ascent = ascent.distinct(axes[0])
            starts = ascent.particles
            starts = starts.take(starts.log_target() > self.belief.peak - _HOPELESS)
            if len(starts) <= 1:  # as after a long record, which is costly to evaluate
                break
        return ascent

    def _beside(self, peaks: TemperedParticles) -> TemperedParticles:
        """Draw a point near each peak, which may be two: a frequency and its mirror image, say."""
        shifts = self._strides(peaks) * self.rng.uniform(-0.5, 0.5, peaks.coordinates.shape)
        is_rugged = np.isin(range(self.prior.dimension), self._rugged_axes)
        moved = self.target(peaks.coordinates + np.where(is_rugged, shifts, 0))
        return moved.take(np.isfinite(moved.log_target()))

    @property
    def _line_count(self) -> int:
        return max(len(self._rugged_axes), _LINES if self.prior.dimension > 1 else 1)

    def _draw_knots(self) -> Array:
        """Space half of each axis's knots by the prior's mass, and half evenly into its tails."""
        middle, spread = self.prior.estimate_outline()
        even = middle + spread * np.linspace(-_REACH, _REACH, _KNOTS // 2)[:, None]
        drawn = self.rng.choice(self.prior.pilot(), _KNOTS // 2, replace=False)
        return np.sort(np.vstack([even, drawn]), axis=0).T

    def _find_rugged_axes(self) -> list[int]:
        lines = [_line(self._anchor, axis, knots) for axis, knots in enumerate(self._knots)]
        scores = self.target(np.vstack(lines)).log_increment.reshape(len(lines), -1)
        return [axis for axis, line in enumerate(scores) if len(_local_maxima(line)) >= _RUGGED]

    def _resolve(self, axis: int, budget: int) -> Array:
        """Divide each gap between knots until its peaks are resolved, or the budget runs out."""
        counts = np.full(_KNOTS - 1, 2 * _PER_PEAK)
        while True:
            grid, peaks = self._subdivide(axis, counts)
            is_coarse = _PER_PEAK * peaks > counts
            counts = np.where(is_coarse, 2 * counts, counts)
            if not is_coarse.any() or counts.sum() * self._line_count > budget:
                return grid

    def _subdivide(self, axis: int, counts: Array) -> tuple[Array, Array]:
        """Return a grid with so many points in each gap between knots, and each gap's peaks."""
        knots, gaps = self._knots[axis], np.arange(len(counts)).repeat(counts)
        steps = np.concatenate([np.arange(count) for count in counts])
        shares = (steps + self.rng.uniform(0, _JITTER, len(gaps))) / counts[gaps]
        grid = knots[gaps] + shares * np.diff(knots)[gaps]
        peaks = _local_maxima(self.target(_line(self._anchor, axis, grid)).log_increment)
        return grid, np.bincount(gaps[peaks], minlength=len(counts))

    def _line_anchors(self, count: int) -> Array:
        """Draw a particle for each line to pass through.

        An alias may need another phase, so most of them take a few coordinates from the prior.
        """
        anchors = self.belief.resample(self.rng, count).coordinates
        is_redrawn = self.rng.random(anchors.shape) < _REDRAWN / self.prior.dimension
        is_redrawn[: max(_PARTICLE_LINES, len(self._grids))] = False
        return np.where(is_redrawn, self.prior.draw(self.rng, count).coordinates, anchors)

    def _peaks(self, axis: int, anchor: Array) -> TemperedParticles:
        """Find a line's peaks, each at the top of the parabola through three points of the grid.

        A sharp peak falls by a hundred nats within a cell. Its nearest point would rank it by luck.
        """
        line = self.target(_line(anchor, axis, grid := self._grids[axis]))
        if not len(rows := _local_maxima(line.log_increment)):
            return line.take(rows)
        around = rows + np.array([[-1], [0], [1]])
        left, right = gaps = np.diff(grid[around], axis=0)
        with np.errstate(all="ignore"):  # a neighbour may be impossible
            rise, fall = np.diff(line.log_increment[around], axis=0) / gaps
            shifts = np.nan_to_num((left + right) * rise / (rise - fall) - left) / 2
        tops = self.target(_line(anchor, axis, grid[rows] + shifts))
        is_higher = tops.log_increment > line.log_increment[rows]
        return TemperedParticles.joined([tops.take(is_higher), line.take(rows[~is_higher])])

    def _strides(self, peaks: TemperedParticles) -> Array:
        """Return the longest steps that do not reach from one alias to the next."""
        strides = np.tile(self.prior.estimate_outline()[1], (len(peaks), 1))
        for axis, grid in self._grids.items():
            cells = grid.searchsorted(peaks.coordinates[:, axis])
            ends = grid.take(cells + np.array([[-2], [2]]), mode="clip")
            strides[:, axis] = ends[1] - ends[0]
        return strides

    def _foremost(
        self, peaks: TemperedParticles, count: int, exponent: float = 1
    ) -> TemperedParticles:
        return peaks.take(np.argsort(-self._influence(peaks, peaks.log_target(exponent)))[:count])

    def _influence(self, peaks: TemperedParticles, log_masses: Array) -> Array:
        """Return the log of what each peak's mode would add to the mass or to a variance."""
        return np.asarray(log_masses + np.log1p(self._squared_distances(peaks)))

    def _squared_distances(self, peaks: TemperedParticles) -> Array:
        """Return each peak's largest squared z-score under the belief."""
        largest = np.abs(z_scores(self.belief, peaks.points.values)).max(axis=1)
        return np.asarray(np.fmin(largest, 1e150) ** 2)


def _line(anchor: Array, axis: int, places: Array) -> Array:
    line = np.tile(anchor, (len(places), 1))
    line[:, axis] = places
    return line


def _local_maxima(scores: Array) -> Array:
    """Find the peaks of a sequence.

    A run of equal scores counts as one, or each step of a discrete parameter would be a peak.
    """
    starts = np.flatnonzero(np.append(True, scores[1:] != scores[:-1]))
    before, here, after = scores[starts[:-2]], scores[starts[1:-1]], scores[starts[2:]]
    is_peak = (here > np.maximum(before, after)) & (here > np.minimum(before, after) + _PROMINENT)
    return np.asarray(starts[1:-1][is_peak])
