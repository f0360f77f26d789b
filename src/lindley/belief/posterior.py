"""What a user sees of a belief."""

from collections.abc import Callable
from numbers import Integral
from typing import Any, final

import numpy as np

from lindley.arrays import Array
from lindley.errors import OptionError
from lindley.model.layout import Layout, plain
from lindley.model.prior import Points
from lindley.seeds import checked_seed, stream


@final
class Posterior:
    """The parameters given the observations so far. Each method gives a dict by name."""

    def __init__(
        self,
        layout: Layout,
        values: Array,
        weights: Array,
        draw: Callable[[np.random.Generator, int], Points],
        seed: int,
    ) -> None:
        self._layout, self._draw, self._seed = layout, draw, seed
        self._all = values, weights
        self._values, self._weights = values[weights > 0], weights[weights > 0]

    @property
    def particles(self) -> dict[str, Array]:
        """The parameter values that stand for the posterior, along a leading axis."""
        return self._layout.unpack(self._all[0].copy())

    @property
    def weights(self) -> Array:
        """The particles' weights, which sum to one."""
        return self._all[1].copy()

    @property
    def effective_size(self) -> float:
        """How many equally weighted particles these are worth."""
        return float(1 / np.square(self._weights).sum())

    def mean(self) -> dict[str, Any]:
        return self._named(self._mean())

    def std(self) -> dict[str, Any]:
        return self._named(self._std())

    def interval(self, probability: float = 0.95) -> dict[str, tuple[Any, Any]]:
        """The central interval `(low, high)` that holds `probability`."""
        low, high = map(self._named, self._interval(probability))
        return {name: (low[name], high[name]) for name in low}

    def sample(self, n: int = 1000, *, seed: int | None = None) -> dict[str, Array]:
        """`n` draws along a leading axis. The same `seed` (by default the study's) repeats them."""
        if not isinstance(n, Integral) or n < 1:
            raise OptionError(f"sample() was given n={n!r}. Give a whole number, 1 or more.")
        rng = stream(self._seed if seed is None else checked_seed(seed), "sample")
        return self._layout.unpack(self._draw(rng, n).values)

    def __repr__(self) -> str:
        rows = [["parameter", "mean", "sd", "2.5%", "97.5%"]]
        columns = zip(self._mean(), self._std(), *self._interval(0.95), strict=True)
        for label, (mean, std, low, high) in zip(self._layout.columns, columns, strict=True):
            rows.append([label, *(_to_scale(value, std) for value in (mean, std, low, high))])
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join(
            "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])])
            for row in rows
        )

    def _mean(self) -> Array:
        # Averaging differences keeps the digits of a parameter near 1e9.
        origin = self._values[0]
        return np.asarray(origin + np.average(self._values - origin, axis=0, weights=self._weights))

    def _std(self) -> Array:
        squares = np.square(self._values - self._mean())
        return np.asarray(np.sqrt(np.average(squares, axis=0, weights=self._weights)))

    def _interval(self, probability: float) -> Array:
        if not 0 < probability < 1:
            raise OptionError(f"interval() was given {probability!r}. Give a share such as 0.95.")
        levels = [(1 - probability) / 2, (1 + probability) / 2]
        return np.quantile(
            self._values, levels, axis=0, weights=self._weights, method="inverted_cdf"
        )

    def _named(self, flat: Array) -> dict[str, Any]:
        return {name: plain(part) for name, part in self._layout.split(flat).items()}


def _to_scale(value: float, std: float) -> str:
    """As many digits as give the standard deviation three."""
    if std == 0 or value == 0:
        return f"{value:g}"
    digits = 3 + int(np.floor(np.log10(abs(value))) - np.floor(np.log10(std)))
    return f"{value:#.{np.clip(digits, 2, 16)}g}".rstrip(".")
