"""Call users' functions with the arguments that they name."""

import inspect
from collections.abc import Callable, Iterable
from typing import Any

from lindley.errors import ModelError


def named_arguments(
    function: Callable[..., Any], role: str, known: Iterable[str], extras: Iterable[str] = ()
) -> tuple[str, ...]:
    """The names to pass. `**kwargs` gets all of `known`; `extras` go only to those who ask."""
    known, extras = list(known), list(extras)
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError) as error:
        raise ModelError(
            f"The {role} is {function!r}. Give a Python function whose arguments are named "
            f"from {known + extras}."
        ) from error
    wanted = []
    for parameter in parameters:
        if parameter.kind is parameter.VAR_KEYWORD:
            wanted += known
        elif parameter.kind is parameter.POSITIONAL_ONLY and parameter.default is parameter.empty:
            raise ModelError(
                f"The {role} takes '{parameter.name}' by position only. Lindley passes arguments "
                f"by name: wrap it in a function whose arguments are named from {known + extras}."
            )
        elif parameter.name in known + extras:
            wanted.append(parameter.name)
        elif parameter.default is parameter.empty and parameter.kind != parameter.VAR_POSITIONAL:
            raise ModelError(
                f"The {role} takes '{parameter.name}', which is not a known name. Rename it to "
                f"one of {known + extras}, or give it a default value."
            )
    return tuple(dict.fromkeys(wanted))
