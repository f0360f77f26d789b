"""Run a simulator in a process of its own, which a hang or a crash may end.

A process pool would lose all its workers with the one that is killed, and could not be started
from within a Dask worker.
"""

import faulthandler
import os
import pickle
import queue
import signal
import subprocess
import sys
import weakref
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import cloudpickle

from lindley.errors import SimulatorError
from lindley.simulation.calls import Task, attempt, sendable

_GRACE = 1.0  # seconds for a run to heed the alarm, before its process is ended


class _Alarm(BaseException):
    """Not an `Exception`, so that a simulator's own handlers let it through."""


class _Worker:
    def __init__(self) -> None:
        paths = os.pathsep.join(os.path.abspath(path) for path in sys.path)  # noqa: PTH100
        self.process: Any = subprocess.Popen(
            [sys.executable, "-m", "lindley.simulation.isolation"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": paths},
        )

    def results(self, task: Task, timeout: float | None) -> Iterator[Any]:
        """They stop short if the process ends."""
        try:
            pickle.dump((cloudpickle.dumps(task), timeout), self.process.stdin)
            self.process.stdin.flush()
            refusal = pickle.load(self.process.stdout)
        except Exception as error:
            refusal = error
        if refusal is not None:
            raise SimulatorError(
                f"The simulator cannot be sent to a worker process: {refusal!r}. Open any files, "
                "locks or connections inside it, or leave out timeout= and executor=."
            )
        with suppress(EOFError, pickle.UnpicklingError):
            for _ in range(1 if task.vectorized else task.length):
                yield pickle.load(self.process.stdout)

    def end(self) -> None:
        self.process.kill()
        with suppress(OSError), self.process:
            pass


class Workers:
    """Processes that wait for the next task."""

    def __init__(self) -> None:
        self._idle: queue.SimpleQueue[_Worker] = queue.SimpleQueue()
        self._all: list[_Worker] = []
        weakref.finalize(self, _end_all, self._all)

    def results(self, task: Task, timeout: float | None) -> list[Any]:
        found: list[Any] = []
        wanted = 1 if task.vectorized else task.length
        while len(found) < wanted:
            try:
                worker = self._idle.get_nowait()
            except queue.Empty:
                self._all.append(worker := _Worker())
            found += worker.results(task.part(len(found), task.length), timeout)
            if len(found) == wanted:
                self._idle.put(worker)
                break
            with suppress(subprocess.TimeoutExpired):
                worker.process.wait(_GRACE)
            worker.end()
            self._all.remove(worker)
            if worker.process.returncode == -signal.SIGINT:
                raise KeyboardInterrupt
            late = timeout is not None and worker.process.returncode == 1
            found.append(
                _late(timeout)
                if late
                else ChildProcessError(f"its process ended with status {worker.process.returncode}")
            )
        return found


def _end_all(workers: list[_Worker]) -> None:
    for worker in list(workers):
        worker.end()


def _late(timeout: float | None) -> TimeoutError:
    return TimeoutError(f"no result after {timeout:g} s")


def _serve() -> None:
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever the simulator prints must stay out of the answers
    signal.signal(signal.SIGINT, signal.SIG_DFL)

    def send(answer: Any) -> None:
        answers.write(cloudpickle.dumps(sendable(answer)))
        answers.flush()

    with suppress(EOFError, BrokenPipeError), open(os.devnull, "w") as nowhere:  # noqa: PTH123
        while True:
            data, timeout = pickle.load(requests)
            task = attempt(partial(pickle.loads, data))
            send(task if isinstance(task, Exception) else None)
            for call in () if isinstance(task, Exception) else task.calls():
                limit = timeout and timeout * (task.length if task.vectorized else 1)
                send(_within(limit, call, nowhere) if limit else attempt(call))


def _within(limit: float, call: Any, nowhere: Any) -> Any:
    """An alarm stops Python code and spares the process. The watchdog stops anything."""

    def ring(*_: object) -> None:
        raise _Alarm

    alarmed = hasattr(signal, "setitimer")
    faulthandler.dump_traceback_later(limit + _GRACE * alarmed, exit=True, file=nowhere)
    try:
        try:
            if alarmed:
                signal.signal(signal.SIGALRM, ring)
                signal.setitimer(signal.ITIMER_REAL, limit)
            return attempt(call)
        finally:
            if alarmed:
                signal.setitimer(signal.ITIMER_REAL, 0)
    except _Alarm:
        return _late(limit)
    finally:
        faulthandler.cancel_dump_traceback_later()


if __name__ == "__main__":
    _serve()
