"""A prior given as joint draws, such as those of an earlier fit."""

from collections.abc import Mapping
from typing import Any, final

import jax
import numpy as np

from lindley.arrays import Array
from lindley.errors import ModelError
from lindley.model.layout import Layout, numbers, split_column
from lindley.model.mixture import Mixture
from lindley.seeds import stream

_FEWEST = 100
_REACH = 6  # standard deviations within which a bound at 0 or 1 is taken to be real


@final
class Draws:
    """Joint draws: a dict of arrays with a leading axis, a data frame, or an ArviZ tree.

    A smooth density is fitted to them. It stays positive, negative or between 0 and 1 where they
    do, and keeps whole numbers whole.
    """

    def __init__(self, draws: Any) -> None:
        named = _checked(_named(draws))
        whole = frozenset(name for name, each in named.items() if not (each % 1).any())
        self.layout = Layout({name: each.shape[1:] for name, each in named.items()}, whole)
        values = self.layout.pack(named, (len(next(iter(named.values()))),))
        self.dimension, self.discrete = self.layout.size, np.asarray(~(values % 1).any(axis=0))
        self._range = low, high = values.min(axis=0), values.max(axis=0)
        self._check_spread(values)

        mean, reach, smooth = values.mean(axis=0), _REACH * values.std(axis=0), ~self.discrete
        self._share = smooth & (low >= 0) & (high <= 1) & (mean + reach > 1)
        signed = smooth & ~self._share & (low * high >= 0) & (np.abs(mean) < reach)
        self._sign = np.sign(mean) * signed
        rng = stream(0, "draws")
        # Rounding puts some draws on the bound itself. They go back among those nearest to it.
        for bound, bounded in (0, self._share | signed), (1, self._share):
            for column in (values[:, index] for index in np.flatnonzero(bounded)):
                offsets = column[column != bound] - bound
                nearest = offsets[np.abs(offsets).argmin()]
                column[column == bound] += nearest * rng.uniform(
                    0.01, 0.5, len(column) - len(offsets)
                )
        with np.errstate(all="ignore"):
            kinds = [self._share, signed, self.discrete]
            logs = np.log(np.abs(values))
            free = [logs - np.log1p(-values), logs, values + rng.random(values.shape)]
        self._density = Mixture.fit(rng, np.select(kinds, free, values), faithful=True)

    def draw(self, rng: np.random.Generator, count: int) -> Array:
        return self._density.draw(rng, count)

    def evaluate(self, coordinates: Array) -> tuple[Array, Array]:
        with np.errstate(over="ignore"):
            return self._bounded(coordinates), self._density.log_density(coordinates)

    def values(self, coordinates: jax.Array) -> Any:
        return self._bounded(coordinates)

    def _bounded(self, free: Any) -> Any:
        xp = free.__array_namespace__()
        smooth = xp.where(self._sign != 0, self._sign * xp.exp(free * self._sign**2), free)
        smooth = xp.where(self._share, 1 / (1 + xp.exp(-free * self._share)), smooth)
        return xp.where(self.discrete, xp.clip(xp.floor(free), *self._range), smooth)

    def _check_spread(self, values: Array) -> None:
        if (constant := np.ptp(values, axis=0) == 0).any():
            raise ModelError(
                f"All draws of '{self.layout.columns[constant.argmax()]}' are the same. Leave it "
                "out, and make it a constant in the model's function."
            )


def _named(draws: Any) -> Mapping[str, Any]:
    if hasattr(draws, "posterior"):
        draws = draws.posterior
    if hasattr(draws, "data_vars"):
        ordered = {
            name: each.transpose("chain", "draw", ...) for name, each in draws.data_vars.items()
        }
        return {name: np.concatenate(each.values) for name, each in ordered.items()}
    if hasattr(draws, "columns"):
        return _from_columns(draws)
    if not isinstance(draws, Mapping) or not draws:
        raise ModelError(
            f"Draws was given {draws!r}. Give a dict of arrays, a data frame or an ArviZ tree."
        )
    return draws


def _from_columns(frame: Any) -> dict[str, Any]:
    """The columns `x[0]`, `x[1]` are the entries of one array."""
    entries: dict[str, dict[tuple[int, ...], Any]] = {}
    for label in frame.columns:
        name, index = split_column(str(label))
        entries.setdefault(name, {})[index] = np.asarray(frame[label])

    named = {}
    for name, columns in entries.items():
        shape = tuple(len(set(axis)) for axis in zip(*columns, strict=False))
        if np.prod(shape) != len(columns):
            raise ModelError(f"Some entries of '{name}' have no column among the draws. Add them.")
        named[name] = np.column_stack([columns[index] for index in sorted(columns)]).reshape(
            -1, *shape
        )
    return named


def _checked(named: Mapping[str, Any]) -> dict[str, Array]:
    arrays = {}
    for name, value in named.items():
        array = numbers(value)
        if array is None or array.ndim == 0 or not np.isfinite(array).all():
            raise ModelError(
                f"The draws of '{name}' are not an array of finite numbers. Give one, or leave "
                "them out."
            )
        arrays[name] = array
    counts = {name: len(each) for name, each in arrays.items()}
    needed = max(_FEWEST, 10 * sum(each[:1].size for each in arrays.values()))
    if len(set(counts.values())) > 1 or min(counts.values()) < needed:
        raise ModelError(
            f"The numbers of draws are {counts}. Give the same number of each, at least {needed}, "
            "along the first axis."
        )
    return arrays
