"""The belief given one value of a target."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from lindley.arrays import Array
from lindley.belief.density import Density
from lindley.belief.level_sets import LevelSets
from lindley.belief.record_likelihood import RecordLikelihood
from lindley.errors import OptionError
from lindley.model.prior import Points
from lindley.model.target import Target
from lindley.model.text import describe

_NEARBY = 8  # one part in so many of the sample may count as neighbours
_SHIFTS = 6
_PROBED, _PROBE_SIZE = 5, 1024  # values of the target, and the neighbours of each, in a trial
_MOST_LOST = 0.25  # nats of log density that a typical shift may cost


class Conditioner:
    """Takes a draw's neighbours in the target, and shifts each until it has the draw's own value.

    The shift follows a local regression of the parameters on the target. So it is exact for a
    Gaussian belief, and otherwise errs only by the square of a short distance.
    """

    def __init__(self, rng: np.random.Generator, density: Density, target: Target) -> None:
        self._prior, self._target, self._pool = density.prior, target, density.sample
        self._density, values = density, target.values(self._pool.values)
        if not (finite := np.isfinite(values).all(axis=1)).all():
            where = describe(self._prior.layout.unpack(self._pool.values[finite.argmin()]))
            raise OptionError(
                f"The target is not finite at {where}. Correct it, or narrow the prior."
            )
        self._stepped = np.array([len(np.unique(column[:8192])) < 256 for column in values.T])
        self._positive = (values > 0).all(axis=0)
        low, self._centre, high = np.quantile(self._logged(values), [0.16, 0.5, 0.84], axis=0)
        self._spread = np.where(high > low, high - low, self._logged(values).std(axis=0) + 1e-300)
        self._scores = self._scaled(values)
        self._classes = np.unique(values[:, self._stepped], axis=0, return_inverse=True)[1].ravel()
        self._order, self._place = np.lexsort(self._scores.T[::-1]), rng.random()
        self.most = len(values) // _NEARBY

    @cached_property
    def level_sets(self) -> LevelSets | None:
        """Coordinates for the parameters given the target, if there are any."""
        rows = self._pool.values[:_PROBE_SIZE]
        is_named = all((each == rows.T).all(axis=1).any() for each in self._target.values(rows).T)
        levels = LevelSets(
            self._density, lambda rows: self._standard(self._target.values(rows)), self._stepped
        )
        return levels if (is_named and levels.hold()) or levels.pivot() else None

    def is_faithful(self, record: RecordLikelihood) -> bool:
        """Whether shifted draws keep their posterior density. They leave a thin, curved ridge."""
        if self._stepped.all():
            return True
        anchors = self._order[(np.arange(_PROBED) * 2 + 1) * len(self._order) // (2 * _PROBED)]
        near = [self._neighbours(anchor, _PROBE_SIZE) for anchor in anchors]
        shifted = [self._shifted(*pair) for pair in zip(near, self._scores[anchors], strict=True)]
        before, after = (
            points.log_prior + record(points.values)
            for points in (self._pool.take(np.concatenate(near)), Points.joined(shifted))
        )
        return bool(np.median(before - after) < _MOST_LOST)

    def given_a_draw(self) -> Callable[[np.random.Generator, int], Array]:
        """Draws that share one value of the target, itself drawn from the belief."""
        # Steps of the golden ratio spread any run of draws evenly over the target's range.
        self._place = (self._place + (5**0.5 - 1) / 2) % 1
        anchor = self._order[int(self._place * len(self._order))]

        def draw(rng: np.random.Generator, count: int) -> Array:
            if self._stepped.all():
                alike = np.flatnonzero(self._classes == self._classes[anchor])
                return self._pool.take(rng.choice(alike, count, replace=count > len(alike))).values
            near = self._shifted(self._neighbours(anchor, count), self._scores[anchor]).values
            return near[rng.choice(len(near), count, replace=count > len(near))]

        return draw

    def _neighbours(self, anchor: int, count: int) -> Array:
        alike = np.flatnonzero(self._classes == self._classes[anchor])
        distances = np.square(self._scores[alike] - self._scores[anchor]).sum(axis=1)
        kept = min(max(count, 256), self.most, len(alike))
        return alike[np.argpartition(distances, kept - 1)[:kept]]

    def _shifted(self, rows: Array, wanted: Array) -> Points:
        points, scores = self._pool.take(rows), self._scores[rows]
        (coordinates, values, log_prior), misses = points, wanted - scores
        slopes = np.linalg.lstsq(
            scores - scores.mean(axis=0), coordinates - coordinates.mean(axis=0), rcond=1e-9
        )[0]
        slopes[:, self._prior.discrete], lengths = 0, np.ones((len(rows), 1))
        for _ in range(_SHIFTS):
            if np.square(misses).mean() < 1e-10:
                break
            tried = self._prior.at(coordinates + lengths * misses @ slopes)
            with np.errstate(all="ignore"):
                left = wanted - self._scaled(self._target.values(tried.values))
                closer = np.square(left).sum(axis=1) < np.square(misses).sum(axis=1)
                closer = (closer & np.isfinite(tried.log_prior))[:, None]
                gained = (misses * (misses - left)).sum(axis=1) / np.square(misses).sum(axis=1)
            lengths = (
                lengths / np.clip(np.nan_to_num(gained, nan=2), 0.3, 10)[:, None]
            )  # the secant's
            coordinates = np.where(closer, tried.coordinates, coordinates)
            values, misses = np.where(closer, tried.values, values), np.where(closer, left, misses)
            log_prior = np.where(closer[:, 0], tried.log_prior, log_prior)
        return Points(coordinates, values, log_prior)

    def _logged(self, values: Array) -> Array:
        return np.log(values, out=values.copy(), where=self._positive & ~self._stepped)

    def _standard(self, values: Array) -> Array:
        return np.asarray((self._logged(values) - self._centre) / self._spread)

    def _scaled(self, values: Array) -> Array:
        return np.asarray(3 * np.arcsinh(self._standard(values) / 3))
