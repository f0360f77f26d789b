"""Calls of a Python simulator. Workers import this, so it must not import JAX."""

import pickle
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from lindley.arrays import Array


class Task(NamedTuple):
    """Consecutive runs. Run `first + i` draws from a stream of its own, given `key`."""

    simulator: Callable[..., Any]
    columns: dict[str, Any]  # for each argument but `rng`, a value for each run
    takes_rng: bool
    vectorized: bool
    key: Array  # two 64-bit words
    first: int
    length: int

    def part(self, start: int, stop: int) -> "Task":
        columns = {name: column[start:stop] for name, column in self.columns.items()}
        return self._replace(
            columns=columns, first=self.first + start, length=min(stop, self.length) - start
        )

    def calls(self) -> Iterator[Callable[[], Any]]:
        """One for each run, or one for them all if vectorised. Make each before taking the next."""
        rng = np.random.Generator(np.random.Philox([*self.key.tolist(), self.first]))
        given = {"rng": rng} if self.takes_rng else {}
        if self.vectorized:
            yield partial(self.simulator, **self.columns, **given)
            return
        # Moving one generator's counter is several times cheaper than making a generator per run.
        state = np.random.Philox(key=self.key).state
        for row in range(self.length):
            state["state"]["counter"][-1] = self.first + row
            rng.bit_generator.state = state
            yield partial(
                self.simulator,
                **{name: column[row] for name, column in self.columns.items()},
                **given,
            )


def attempt(call: Callable[[], Any]) -> Any:
    """The result, or else the exception."""
    try:
        result = call()
    except Exception as error:
        return error
    # A simulator may fill and return the same array each time.
    return result if isinstance(result, int | float) else _copied(result)


def _copied(result: Any) -> Any:
    if isinstance(result, dict):
        return {name: _copied(part) for name, part in result.items()}
    return result.copy() if isinstance(result, np.ndarray | list) else result


def sendable(result: Any) -> Any:
    """Some exceptions cannot be rebuilt in another process."""
    if isinstance(result, Exception):
        try:
            pickle.loads(pickle.dumps(result))
        except Exception:
            return RuntimeError(f"{type(result).__name__}: {result}")
    return result
