"""The likelihood of many observations, as a function of the parameters."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from lindley.arrays import Array, distinct_rows
from lindley.compiled import compiled, device_chunk_size, is_accelerated, padded, thread_map
from lindley.errors import LindleyError
from lindley.experiments.experiment import Scorer
from lindley.jaxprs import Frozen

# Particles and observations go into buffers of fixed sizes, so that no length of record or number
# of particles compiles anything new. Larger buffers need fewer calls, but carry more padding.
_PARTICLES = 2048
# A processor takes them a block at a time. A block stays in its cache, and XLA fuses its short
# sums, where it hands those of a whole buffer to a library that is several times slower at them.
_BLOCK = 256
_NARROW_ROWS, _WIDE_ROWS = 512, 64  # observations in a buffer, by the width of a row
_WIDE = 16  # numbers in a row


@dataclass(frozen=True)
class DataLikelihood:
    """The likelihood of observations that are independent given the parameters."""

    experiment: Scorer
    designs: Array  # (n, k)
    outcomes: Array  # (n, outputs)
    floors: Array | None = None  # (n,): each one's log likelihood as an outlier
    rest: "DataLikelihood | None" = None  # further observations, with an experiment of their own

    @staticmethod
    def joined(parts: "Sequence[DataLikelihood]") -> "DataLikelihood":
        return reduce(lambda rest, part: replace(part, rest=rest), reversed(parts))

    def parts(self) -> "list[DataLikelihood]":
        """Split this into likelihoods of one experiment each, and leave out the empty ones."""
        own = [replace(self, rest=None) if self.rest else self] if len(self.designs) else []
        return own + (self.rest.parts() if self.rest else [])

    def take(self, rows: slice) -> "DataLikelihood":
        """Select rows of the first part. Any `rest` is dropped."""
        floors = None if self.floors is None else self.floors[rows]
        return DataLikelihood(self.experiment, self.designs[rows], self.outcomes[rows], floors)

    def __call__(self, parameters: Array, chunk: int = _PARTICLES) -> Array:
        """Return the log likelihood of each row of `parameters`, or NaN for an invalid one.

        Each size of `chunk` compiles a program of its own.
        """
        if not self._buffers or not len(parameters):
            return np.zeros(len(parameters))
        size = device_chunk_size(chunk)

        def total(start: int) -> Any:
            some = parameters[start : start + size]
            rows = padded(some, size)
            return sum(_total(rows, len(some), *each) for each in self._buffers)

        chunks = thread_map(total, range(0, len(parameters), size))
        return np.concatenate(chunks)[: len(parameters)]

    def invalid(self, parameters: Array) -> LindleyError:
        """Build the error for a parameter vector whose likelihood is NaN."""
        singles = (
            part.take(slice(row, row + 1))
            for part in self.parts()
            for row in range(len(part.designs))
        )
        one = next((each for each in singles if np.isnan(each(parameters[None])).any()), self)
        return one.experiment.invalid(parameters, one.designs[0])

    @cached_property
    def _buffers(self) -> list[tuple[Any, ...]]:
        """Each buffer has its experiment, its padded rows, and the columns of those."""
        buffers = []
        for part in self.parts():
            floors = [] if part.floors is None else [part.floors[:, None]]
            rows = np.concatenate([part.designs, part.outcomes, *floors], axis=1, dtype=float)
            counts: Any = np.ones(len(rows))
            if len(rows) > 1:  # yes-or-no answers on a grid repeat, and each is scored once
                first, position = distinct_rows(rows)
                rows, counts = rows[first], np.bincount(position)
            size = _NARROW_ROWS if rows.shape[1] < _WIDE else _WIDE_ROWS
            columns = _Columns(part.designs.shape[1], rows.shape[1] - len(floors))
            for start in range(0, len(rows), size):
                some, buffer = rows[start : start + size], np.zeros((size, rows.shape[1] + 1))
                buffer[: len(some), :-1] = some
                buffer[: len(some), -1] = counts[start : start + size]
                buffers.append((part.experiment, buffer, columns))
        return buffers


@jax.tree_util.register_static
@dataclass(frozen=True)
class _Columns:
    """The ends of a row's design and outcome. Any floor follows, and then the row's count."""

    design: int
    outcome: int


@compiled
def _total(
    parameters: jax.Array, count: jax.Array, experiment: Scorer, rows: jax.Array, ends: _Columns
) -> Any:
    """Sum the log likelihoods of a buffer's rows, at the first `count` of the `parameters`."""

    @jax.jit  # so that it is traced only once
    def score(block: jax.Array, row: jax.Array) -> jax.Array:
        design, outcome, rest = jnp.split(row, [ends.design, ends.outcome])
        scores = experiment.log_likelihood(outcome[None], block, design)[0]
        if len(rest) > 1:
            scores = jnp.logaddexp(scores, rest[0])
        return rest[-1] * jnp.where(scores == jnp.inf, jnp.nan, scores)

    # A call back into Python has a high fixed cost, so it takes the whole buffer too.
    traced = Frozen(jax.make_jaxpr(score)(first := parameters[:_BLOCK], rows[0]), None)
    size = len(parameters) if is_accelerated() or traced.calls_back() else len(first)
    blocks, used = parameters.reshape(-1, size, parameters.shape[1]), jnp.count_nonzero(rows[:, -1])

    def fill(index: jax.Array, totals: jax.Array) -> jax.Array:
        block = blocks[index]
        total = jax.lax.fori_loop(0, used, lambda i, x: x + score(block, rows[i]), totals[index])
        return totals.at[index].set(total)

    return jax.lax.fori_loop(0, -(-count // size), fill, jnp.zeros(blocks.shape[:2])).ravel()
