"""The belief given one value of a target."""

from collections.abc import Callable

import numpy as np

from lindley.arrays import Array
from lindley.belief.density import Density
from lindley.errors import OptionError
from lindley.model.target import Target
from lindley.model.text import describe

_NEARBY = 8  # one part in so many of the sample may count as neighbours
_SHIFTS = 6


class Conditioner:
    """Takes a draw's neighbours in the target, and shifts each until it has the draw's own value.

    The shift follows a local regression of the parameters on the target. So it is exact for a
    Gaussian belief, and otherwise errs only by the square of a short distance.
    """

    def __init__(self, rng: np.random.Generator, density: Density, target: Target) -> None:
        self._prior, self._target, self._pool = density.prior, target, density.sample
        values = target.values(self._pool.values)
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

    def given_a_draw(self) -> Callable[[np.random.Generator, int], Array]:
        """Draws that share one value of the target, itself drawn from the belief."""
        # Steps of the golden ratio spread any run of draws evenly over the target's range.
        self._place = (self._place + (5**0.5 - 1) / 2) % 1
        anchor = self._order[int(self._place * len(self._order))]
        alike = np.flatnonzero(self._classes == self._classes[anchor])
        distances = np.square(self._scores[alike] - self._scores[anchor]).sum(axis=1)

        def draw(rng: np.random.Generator, count: int) -> Array:
            if self._stepped.all():
                return self._pool.take(rng.choice(alike, count, replace=count > len(alike))).values
            kept = min(max(count, 256), self.most, len(alike))
            near = alike[np.argpartition(distances, kept - 1)[:kept]]
            return self._shifted(near, self._scores[anchor])[
                rng.choice(kept, count, replace=count > kept)
            ]

        return draw

    def _shifted(self, rows: Array, wanted: Array) -> Array:
        points, scores = self._pool.take(rows), self._scores[rows]
        coordinates, values, misses = points.coordinates, points.values, wanted - scores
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
        return values

    def _logged(self, values: Array) -> Array:
        return np.log(values, out=values.copy(), where=self._positive & ~self._stepped)

    def _scaled(self, values: Array) -> Array:
        return np.asarray(3 * np.arcsinh((self._logged(values) - self._centre) / self._spread / 3))
