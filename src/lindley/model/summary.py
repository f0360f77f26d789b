"""A user's reduction of a raw outcome to features."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from lindley.errors import ModelError
from lindley.model.functions import named_arguments
from lindley.model.outcomes import named


class Summary:
    """Takes outcomes and design variables by name, or the whole outcome as its one argument."""

    def __init__(self, function: Callable[..., Any]) -> None:
        if not callable(function):
            raise ModelError(f"The summary is {function!r}. Give a function of the outcome.")
        self._function = function
        parameters = inspect.signature(function).parameters.values()
        required = [each for each in parameters if each.default is each.empty]
        self._only = required[0].name if len(required) == 1 else None
        self._arguments: dict[tuple[str, ...], tuple[str, ...]] = {}

    def __call__(self, result: Any, design: Mapping[str, Any]) -> Any:
        given = {**design, **named(result)}
        if self._only is not None and self._only not in given and self._only != "kwargs":
            return self._function(result)
        names = tuple(given)
        if names not in self._arguments:
            self._arguments[names] = named_arguments(self._function, "summary", names)
        return self._function(**{name: given[name] for name in self._arguments[names]})
