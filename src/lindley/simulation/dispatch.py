"""Hand a simulator's runs to whatever performs them, and give back each piece as it is done."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from functools import partial
from typing import Any

import cloudpickle

from lindley.cores import core_count
from lindley.simulation.calls import Task, attempt, sendable
from lindley.simulation.command import Command
from lindley.simulation.isolation import Workers

Piece = tuple[int, list[Any]]
"""The place of a run within a task, and the results from there on."""

_SECONDS, _PROGRAM_SECONDS = 0.2, 2.0  # that a piece should take; a program is slow to start
_MOST_PIECES = 256  # on their way at once, to an executor of unknown size
_local_workers = Workers()


def dispatch(task: Task, executor: Any, timeout: float | None) -> Iterator[Piece]:
    """In any order. How runs are cut into pieces never changes their results."""
    is_program = isinstance(task.simulator, Command)
    if executor is None and timeout is None and not is_program:
        yield from _here(task)
        return

    with ExitStack() as stack:
        if executor is None or isinstance(executor, int):
            count = executor or (1 if is_program else core_count())
            pool: Any = ThreadPoolExecutor(count)
            stack.callback(pool.shutdown, wait=False, cancel_futures=True)
            submit = partial(pool.submit, _performed, timeout=timeout, apart=True)
        else:
            pool = (
                executor.get_executor(pure=False) if hasattr(executor, "get_executor") else executor
            )
            count = (
                sum(executor.nthreads().values())
                if pool is not executor
                else getattr(pool, "_max_workers", _MOST_PIECES)
            )
            submit = partial(pool.submit, _performed, timeout=timeout)
            task = task if is_program else task._replace(simulator=_Portable(task.simulator))
        yield from _spread(
            task, submit, max(count, 1), _PROGRAM_SECONDS if is_program else _SECONDS
        )


def _here(task: Task) -> Iterator[Piece]:
    start, results, began = 0, list[Any](), time.monotonic()
    try:
        for call in task.calls():
            results.append(attempt(call))
            if time.monotonic() - began > _SECONDS:
                done, results, began = results, [], time.monotonic()
                yield start, done
                start += len(done)
    finally:  # after Ctrl-C too, so that what is finished is kept
        if results:
            yield start, results


def _spread(
    task: Task, submit: Callable[[Task], "Future[Any]"], workers: int, seconds: float
) -> Iterator[Piece]:
    running: dict[Future[Any], int] = {}
    start, size = 0, task.length if task.vectorized else 1
    try:
        while start < task.length or running:
            while start < task.length and len(running) < 2 * workers:
                # The last pieces are smaller, so that all workers finish together.
                count = size if task.vectorized else min(size, -(-(task.length - start) // workers))
                running[submit(task.part(start, start + count))] = start
                start += count
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                results, took = future.result()
                size = max(1, int(len(results) * min(seconds / (took + 1e-9), 16)))
                yield running.pop(future), results
    finally:
        for future in running:
            future.cancel()


def _performed(task: Task, timeout: float | None, apart: bool = False) -> tuple[list[Any], float]:
    began = time.monotonic()
    if isinstance(task.simulator, Command):
        results = task.simulator.results(task, timeout)
    elif apart or timeout:
        results = _local_workers.results(task, timeout)
    else:
        results = [sendable(attempt(call)) for call in task.calls()]
    return results, time.monotonic() - began


class _Portable:
    """A function that any executor can send, though it be a lambda or a closure."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def __call__(self, **given: Any) -> Any:
        return self._function(**given)

    def __reduce__(self) -> Any:
        return cloudpickle.loads, (cloudpickle.dumps(self._function),)
