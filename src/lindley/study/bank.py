"""Simulator runs, kept in the store so that none is paid for twice."""

import logging
from typing import NamedTuple

import numpy as np

from lindley.arrays import Array, Shape
from lindley.model.layout import Layout
from lindley.model.model import Model
from lindley.simulation.runner import PILOT, SECOND_PILOT, describe_inputs, run
from lindley.simulation.runs import Runs
from lindley.study import archive
from lindley.study.store import Store

logger = logging.getLogger("lindley")


class _Batch(NamedTuple):
    """`Runs` as stored. Changing it needs a new format version."""

    parameters: Array
    designs: Array
    outcomes: Array
    crashed: Array  # indices
    errors: Array
    shapes: list[tuple[str, Shape]]

    @staticmethod
    def of(runs: Runs) -> "_Batch":
        crashed = np.flatnonzero(runs.crashed)
        shapes = list(runs.layout.shapes.items()) if runs.layout else []
        errors = runs.errors[crashed].astype(str)
        return _Batch(runs.parameters, runs.designs, runs.outcomes, crashed, errors, shapes)

    def runs(self) -> Runs:
        errors = np.full(len(self.designs), "", object)
        errors[self.crashed] = self.errors
        layout = Layout(dict(self.shapes)) if self.shapes else None
        return Runs(self.parameters, self.designs, self.outcomes, errors, layout)


class Bank:
    def __init__(self, model: Model, seed: int, store: Store | None) -> None:
        self._model, self._seed, self._store = model, seed, store
        batches = [archive.loads(data, _Batch).runs() for data in store.runs()] if store else []
        self._replayable = PILOT + sum(min(len(each), SECOND_PILOT) for each in batches[1:2])
        self.stored: Runs | None = Runs.joined(batches) if batches else None

    def extend(self, earlier: Runs | None, parameters: Array, designs: Array) -> Runs:
        """`earlier`, then runs at these inputs. An interrupted step finds its runs again here."""
        first = len(earlier) if earlier else 0
        last = first + len(designs)
        if self.stored and _has_inputs(self.stored.take(slice(first, last)), parameters, designs):
            return self.stored.take(slice(last))
        logger.info("Running the simulator %s times", f"{len(designs):,}")
        self.stored = run(self._model, parameters, designs, self._seed, earlier)
        new = self.stored.take(slice(first, last))
        if self._store:
            self._store.save_runs(first, archive.dumps(_Batch.of(new)))
        if new.crashed.any():
            row = int(new.crashed.argmax())
            example = f"{new.errors[row]} at {describe_inputs(self._model, new, row)}"
            logger.warning(
                "%d of %d runs are left out after errors such as %s",
                new.crashed.sum(),
                len(new),
                example,
            )
        return self.stored

    def replays(self, parameters: Array, designs: Array) -> bool:
        """Whether the first runs had these inputs, and the simulator still answers as it did."""
        if not self.stored:
            return True
        then = self.stored.take(slice(len(designs)))
        if not _has_inputs(then, parameters, designs):
            return False
        if len(np.unique(np.nan_to_num(then.outcomes), axis=0)) < 8:
            then = self.stored.take(slice(self._replayable))
        now = run(self._model, then.parameters, then.designs, self._seed)
        if now.layout is None:
            return bool(np.isnan(then.outcomes).all())
        both = ~now.crashed & ~then.crashed  # a crash may be the machine's doing
        same = now.layout == then.layout
        return same and np.allclose(
            now.outcomes[both], then.outcomes[both], 1e-12, 0, equal_nan=True
        )


def _has_inputs(runs: Runs, parameters: Array, designs: Array) -> bool:
    pairs = (runs.parameters, parameters), (runs.designs, designs)
    return all(a.shape == b.shape and np.allclose(a, b, rtol=1e-12, atol=0) for a, b in pairs)
