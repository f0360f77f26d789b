"""Notice that the user has changed a model's Python code or data while its study is open."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from lindley.model.model import Model
from lindley.simulation.source import source_of


class EditWatch:
    """Compares digests of all that the model's untraced functions can reach.

    A traced function keeps the values that it first read. A simulator, a summary and the function
    inside a callback read them anew at every call. A change may well be harmless, so it only
    prompts a replay.
    """

    def __init__(self, model: Model | None = None, has_surrogate: bool = False) -> None:
        """A one-off question has nothing to watch, and gives no `model`."""
        self.functions = simulator_functions(model) if model and has_surrogate else []
        for member in (model.members.values() or [model]) if model else ():
            full = None if has_surrogate and member.simulator else member.full_likelihood
            if full and full.function.log_terms.calls_back():
                self.functions.append(full.function.traced.function)
        self.changes = 0
        self._seen, self._volatile = self._digests(), set[str]()

    def has_changed(self) -> bool:
        return bool(_differing(self._seen, self._digests()) - self._volatile)

    def accept(self) -> None:
        """Take the present values as the ones to compare with, once a replay has cleared them."""
        self._seen, self.changes = self._digests(), self.changes + 1

    @contextmanager
    def running_model(self) -> Iterator[None]:
        """Ignore from now on what the model itself changes here, such as a count of its calls."""
        before = self._digests()
        yield
        self._volatile |= _differing(before, self._digests())

    def _digests(self) -> set[tuple[str, str]]:
        if not any(self.functions):
            return set()
        code, values = source_of(*self.functions)
        return {("", code), *values.items()}


def simulator_functions(model: Model) -> list[Any]:
    """List each competing model's simulator and summary, with None for any that it lacks."""
    members = model.members.values() or [model]
    return [x for each in members for x in (each.simulator, each.summary and each.summary.function)]


def _differing(first: set[tuple[str, str]], second: set[tuple[str, str]]) -> set[str]:
    return {name for name, _ in first ^ second}
