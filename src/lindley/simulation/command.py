"""An external program as a simulator."""

import csv
import io
import os
import signal
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any, final

import numpy as np

from lindley.errors import ModelError, SimulatorError
from lindley.model.layout import column_name, split_column
from lindley.simulation.calls import Task

_PATIENCE = 10.0  # seconds beyond one run's limit, after which a batch is tried in halves


@final
class Command:
    """A program that reads runs as CSV on its standard input, and writes their outputs as CSV.

    It gets a header and a row for each run: the parameters, the design variables and a `seed`. It
    is started without a shell, once for each batch, in `cwd` (by default the present folder).
    `outputs` names the columns to read; `y[0]`, `y[1]` make one array.
    """

    def __init__(
        self,
        argv: Sequence[str | os.PathLike[str]],
        outputs: Sequence[str] = ("y",),
        *,
        cwd: str | os.PathLike[str] = ".",
    ) -> None:
        for name, given in ("argv", argv), ("outputs", outputs):
            if not isinstance(given, list | tuple) or not given:
                raise ModelError(
                    f"Command has {name}={given!r}. Give a list, as in Command(['Rscript', "
                    "'sim.R'], outputs=['y'])."
                )
        self.argv, self.outputs, self.cwd = (
            list(map(str, argv)),
            list(map(str, outputs)),
            Path(cwd).absolute(),
        )
        self._arrays: dict[str, list[tuple[tuple[int, ...], int]]] = {}
        for place, (name, index) in enumerate(map(split_column, self.outputs)):
            self._arrays.setdefault(name, []).append((index, place))

    def __call__(self, **given: Any) -> Any:
        """One run, for trying the program by hand. `seed` is 0 unless given."""
        return self._run([{"seed": 0} | given], None)[0]

    def results(self, task: Task, timeout: float | None) -> list[Any]:
        """A batch that fails is halved, until only the runs at fault are lost."""
        # Distinct for each run of a study, and within the range of R's and C's integers.
        seeds = [
            (int(task.key[0]) + (task.first + row) * 1_103_515_245) % (2**31 - 1) + 1
            for row in range(task.length)
        ]
        runs = [
            {name: column[row] for name, column in task.columns.items()} | {"seed": seed}
            for row, seed in enumerate(seeds)
        ]
        try:
            return self._run(runs, timeout and min(timeout * len(runs), timeout + _PATIENCE))
        except (ChildProcessError, TimeoutError) as error:
            if len(runs) == 1:
                return [error]
        half = len(runs) // 2
        return self.results(task.part(0, half), timeout) + self.results(
            task.part(half, len(runs)), timeout
        )

    def _run(self, runs: list[dict[str, Any]], limit: float | None) -> list[Any]:
        table, rows = io.StringIO(), [_flat(run) for run in runs]
        csv.writer(table, lineterminator="\n").writerows([rows[0], *(row.values() for row in rows)])
        pipe = subprocess.PIPE
        try:
            process = subprocess.Popen(
                self.argv,
                stdin=pipe,
                stdout=pipe,
                stderr=pipe,
                cwd=self.cwd,
                encoding="utf-8",
                errors="replace",
                start_new_session=True,
            )
        except OSError as error:
            raise SimulatorError(
                f"The program {self.argv} cannot be started in {self.cwd}: {error.strerror}. "
                "Check its name and that it may be run."
            ) from error
        with process:
            try:
                output, complaints = process.communicate(table.getvalue(), limit)
            except BaseException as error:
                os.killpg(process.pid, signal.SIGKILL) if os.name == "posix" else process.kill()
                if isinstance(error, subprocess.TimeoutExpired):
                    raise TimeoutError(f"no result after {limit:g} s") from None
                raise
        said = complaints.strip()[-230:] or "nothing on standard error"
        if process.returncode:
            raise ChildProcessError(f"exit status {process.returncode}, with: {said}")
        try:
            return [self._outcome(row) for row in self._numbers(output, len(runs))]
        except ValueError as error:
            raise SimulatorError(
                f"The output of {self.argv} cannot be used: {error}. It must be CSV with a header "
                f"that names {self.outputs}, and a row for each run. The program said: {said}"
            ) from error

    def _numbers(self, output: str, count: int) -> list[list[float]]:
        lines = [
            [cell.strip() for cell in line] for line in csv.reader(output.splitlines()) if line
        ]
        start = next((i for i, line in enumerate(lines) if set(self.outputs) <= set(line)), None)
        if start is None:
            raise ValueError(f"it begins with {output[:80]!r}")
        header, *rows = lines[start:]
        if len(rows) != count or any(len(row) != len(header) for row in rows):
            raise ValueError(
                f"it should have {count} rows of {len(header)} cells, and has {len(rows)}, such "
                f"as {rows[-1:]}"
            )
        places = [header.index(name) for name in self.outputs]
        return [[np.nan if row[i] in ("", "NA") else float(row[i]) for i in places] for row in rows]

    def _outcome(self, row: list[float]) -> dict[str, Any]:
        outcome = {}
        for name, entries in self._arrays.items():
            shape = [len(set(axis)) for axis in zip(*(index for index, _ in entries), strict=True)]
            outcome[name] = np.reshape([row[place] for _, place in sorted(entries)], shape)
        return outcome


def _flat(run: dict[str, Any]) -> dict[str, Any]:
    cells: dict[str, Any] = {}
    for name, value in run.items():
        entries = (
            np.ndenumerate(value.astype(object)) if isinstance(value, np.ndarray) else [((), value)]
        )
        cells |= {column_name(name, index): entry for index, entry in entries}
    return cells
