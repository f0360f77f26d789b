"""Find the modes of a likelihood that oscillates, such as the aliases of a frequency.

Early observations leave thousands of modes, and the particles cannot hold the light ones. Later
observations rule out nearly all, and a light one that survives can then set the standard deviation.
It fits no better than the others, so nothing is left unexplained to show that it is missing. A fine
scan along the parameter finds it, as a periodogram would.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from lindley.arrays import Array
from lindley.belief.moves import Bridge, Cloud, sliced
from lindley.belief.particles import Belief
from lindley.belief.posterior import moments
from lindley.model.mixture import Mixture
from lindley.model.prior import Prior

_KNOTS, _MOST_AXES = 128, 64  # points along each axis in the first look, and axes looked along
_RUGGED = 12  # peaks among those points; a likelihood that varies faster than them shows about 40
_PROMINENT = 0.01  # nats above the lower neighbour, which rounding on a plateau does not reach
_REACH = 6.5  # of the prior's spreads, to either side, where a Gaussian has fallen by 21 nats
_PER_PEAK = 6  # points of a grid; one that is too coarse shows a peak in every three
_LINES, _HOME_LINES = 16, 4  # if there are other parameters; so many lines keep a particle's values
_CLIMBERS = 4096, 2048, 1024, 512  # that are left before each leg of the climb
_SWEEPS = 2  # of slice sampling in each leg
_LIGHTEST = 25  # nats of posterior density below the peak
_MOST_KERNELS, _MOST_WIDTHS = 192, 2048
_CHAINS, _STATES = 12, 6  # from which a kernel takes its shape
_NEAR = 6  # standard deviations
_SLIGHT = 10  # nats below the foremost summit; all those that are lower change no moment together


class Aliases(NamedTuple):
    kernels: Mixture
    are_near: bool  # so that they may be no more than the top of a simple posterior
    are_many: bool  # so that some which matter have no kernel


def aliases(
    rng: np.random.Generator, belief: Belief, prior: Prior, bridge: Bridge, points: int
) -> Aliases | None:
    """From a scan of up to so many `points`. There are none if the likelihood is smooth."""
    return _Scan(rng, belief, prior, bridge, points).result()


@dataclass(frozen=True)
class _Scan:
    """Looks along lines that are parallel to the axes."""

    rng: np.random.Generator
    belief: Belief
    prior: Prior
    bridge: Bridge  # from the prior to the posterior
    points: int

    def result(self) -> Aliases | None:
        if not self._grids:
            return None
        axes = np.resize(list(self._grids), max(len(self._grids), self._lines))
        each = _CLIMBERS[0] // len(axes)
        # Peaks are compared within a line, as its other coordinates set how well any of them fits.
        cloud = Cloud.joined(
            [
                self._foremost(self._peaks(axis, home), each)
                for axis, home in zip(axes, self._homes(len(axes)), strict=True)
            ]
        )
        for count in _CLIMBERS:
            cloud = self._foremost(cloud, count)
            for _ in range(_SWEEPS):
                cloud = sliced(self.rng, cloud, self.bridge, 1, self._strides(cloud))
            cloud = self._distinct(cloud)
        cloud = cloud.take(cloud.log_target(1) > self.belief.peak - _LIGHTEST)
        if not len(worth := self._worth(cloud)):
            return None
        most = min(_MOST_KERNELS, 2 + _MOST_WIDTHS // self.prior.dimension)
        return Aliases(
            self._kernels(self._foremost(cloud, most)),
            bool(self._squared_distances(cloud).max() < _NEAR**2),
            bool((worth > worth.max() - _SLIGHT).sum() > most),
        )

    @property
    def _lines(self) -> int:
        return _LINES if self.prior.dimension > 1 else 1

    @cached_property
    def _knots(self) -> Array:
        """For each axis, half are spaced as the prior's mass is, and half evenly into its tails."""
        middle, spread = self.prior.outline
        even = middle + spread * np.linspace(-_REACH, _REACH, _KNOTS // 2)[:, None]
        drawn = self.prior.draw(self.rng, _KNOTS // 2).coordinates
        return np.sort(np.vstack([even, drawn]), axis=0).T

    @cached_property
    def _grids(self) -> dict[int, Array]:
        """For each axis along which the likelihood oscillates."""
        axes = self.rng.permutation(self.prior.dimension)[:_MOST_AXES].tolist()
        (home,) = self.belief.resampled(self.rng, 1).coordinates
        coarse = self.bridge(np.vstack([_line(home, axis, self._knots[axis]) for axis in axes]))
        counts = [len(_local_maxima(line)) for line in coarse.change.reshape(len(axes), -1)]
        rugged = [axis for axis, count in zip(axes, counts, strict=True) if count >= _RUGGED]
        most = self.points // max(len(rugged), self._lines)
        return {axis: self._grid(home, axis, most) for axis in rugged}

    def _grid(self, home: Array, axis: int, most: int) -> Array:
        """Each gap between knots is divided until its peaks are resolved, within `most` points."""
        knots, counts = self._knots[axis], np.full(_KNOTS - 1, 8)
        while True:
            gaps = np.arange(len(counts)).repeat(counts)
            # A regular grid could fall in step with the oscillation, and show it as smooth.
            steps = np.concatenate([np.arange(count) for count in counts])
            shares = (steps + self.rng.uniform(0, 0.7, len(gaps))) / counts[gaps]
            grid: Array = knots[gaps] + shares * np.diff(knots)[gaps]
            peaks = _local_maxima(self.bridge(_line(home, axis, grid)).change)
            is_coarse = _PER_PEAK * np.bincount(gaps[peaks], minlength=len(counts)) > counts
            counts = np.where(is_coarse, 2 * counts, counts)
            if not is_coarse.any() or counts.sum() > most:
                return grid

    def _homes(self, count: int) -> Array:
        """An alias may need another phase, so most lines take a few coordinates from the prior."""
        homes = self.belief.resampled(self.rng, count).coordinates
        is_drawn = self.rng.random(homes.shape) < 3 / self.prior.dimension
        is_drawn[: max(_HOME_LINES, len(self._grids))] = False
        return np.where(is_drawn, self.prior.draw(self.rng, count).coordinates, homes)

    def _peaks(self, axis: int, home: Array) -> Cloud:
        line = self.bridge(_line(home, axis, self._grids[axis]))
        return line.take(_local_maxima(line.change))

    def _cells(self, cloud: Cloud, axis: int) -> Array:
        return np.asarray(self._grids[axis].searchsorted(cloud.points.coordinates[:, axis]))

    def _strides(self, cloud: Cloud) -> Array:
        """(axes, points): the longest steps, which do not reach from one alias to the next."""
        strides = self.prior.outline[1][:, None].repeat(len(cloud.start), axis=1)
        for axis, grid in self._grids.items():
            ends = grid.take(self._cells(cloud, axis) + np.array([[-2], [2]]), mode="clip")
            strides[axis] = ends[1] - ends[0]
        return strides

    def _distinct(self, cloud: Cloud) -> Cloud:
        """The highest of the points that have climbed to the same place on the grids."""
        cloud = cloud.take(np.argsort(-cloud.log_target(1)))
        places = [self._cells(cloud, axis) // (_PER_PEAK // 2) for axis in self._grids]
        return cloud.take(np.unique(places, axis=1, return_index=True)[1])

    def _kernels(self, summits: Cloud) -> Mixture:
        """A Gaussian for each, with the shape that a few chains trace around it."""
        count, visited = len(summits.start), []
        chains = summits.take(np.arange(count).repeat(_CHAINS))
        for _ in range(_STATES):
            chains = sliced(self.rng, chains, self.bridge, 1, self._strides(chains))
            visited.append(chains.points.coordinates.reshape(count, _CHAINS, -1))
        return Mixture.of_samples(np.concatenate(visited, axis=1)).blurred(1.3)

    def _foremost(self, cloud: Cloud, count: int) -> Cloud:
        return cloud.take(np.argsort(-self._worth(cloud))[:count])

    def _worth(self, cloud: Cloud) -> Array:
        """The log of what each point's mode would add to the mass or to a variance."""
        return np.asarray(cloud.log_target(1) + np.log1p(self._squared_distances(cloud)))

    def _squared_distances(self, cloud: Cloud) -> Array:
        """From the mean, in standard deviations, along the parameter where that is furthest."""
        mean, std = self._moments
        with np.errstate(all="ignore"):
            squares = np.square((cloud.points.values - mean) / np.where(std > 0, std, np.inf))
        return np.asarray(np.fmin(squares.max(axis=1), 1e300))

    @cached_property
    def _moments(self) -> tuple[Array, Array]:
        kept = self.belief.weights > 0
        with np.errstate(all="ignore"):  # a far tail may overflow
            return moments(self.belief.points.values[kept], self.belief.weights[kept])


def _line(home: Array, axis: int, places: Array) -> Array:
    line = np.tile(home, (len(places), 1))
    line[:, axis] = places
    return line


def _local_maxima(scores: Array) -> Array:
    before, here, after = scores[:-2], scores[1:-1], scores[2:]
    is_peak = (here > before) & (here >= after) & (here > np.minimum(before, after) + _PROMINENT)
    return 1 + np.flatnonzero(is_peak)
