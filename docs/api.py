"""Write api.md from the public names' own signatures and docstrings: `python -m docs.api`."""

import inspect
import re
from pathlib import Path

import lindley as ly
from lindley.policies.policy import Rollout

INTERNAL = {"check_suits", "next_row", "tell_row"}
PAGE = Path(__file__).with_name("api.md")


def entry(name, thing, level):
    try:
        signature = inspect.signature(thing)
        shown = [
            each.replace(annotation=each.empty)
            for each in signature.parameters.values()
            if each.name != "self"
        ]
        name += str(inspect.Signature(shown))
    except (TypeError, ValueError):
        pass
    text = inspect.cleandoc(thing.__doc__ or "")
    prose, _, fields = text.replace("\nAttributes:\n", "\nArgs:\n").partition("\nArgs:\n")
    items = re.sub(r"^ {4}(\w+):", r"- `\1`:", fields, flags=re.MULTILINE).replace(" " * 8, "  ")
    return [each for each in (f"{level} `{name}`", prose.strip(), items) if each]


def members(kind):
    for name, thing in vars(kind).items():
        thing = getattr(thing, "__func__", thing)
        if (
            name[0] != "_"
            and name not in INTERNAL
            and (inspect.isfunction(thing) or isinstance(thing, property))
        ):
            yield from entry(f"{kind.__name__}.{name}", thing, "####")


def page():
    parts = ["# API reference", "The [guide](guide.md) explains how these fit together."]
    for module in ly, ly.problems, ly.active, ly.estimators, ly.surrogates, ly.search:
        parts += [f"## {module.__name__}", inspect.cleandoc(module.__doc__)]
        for name in module.__all__:
            thing = getattr(module, name)
            if (
                callable(thing)
                and thing.__module__.startswith("lindley")
                and not getattr(thing, "_is_protocol", False)
                and thing.__doc__
                and not thing.__doc__.startswith(f"{name}(")
            ):
                parts += entry(name, thing, "###")
            if name in ("Study", "Posterior", "Policy", "Evaluation") and module is ly:
                parts += members(thing)
            if thing is ly.Policy:
                parts += members(Rollout)
            if thing is ly.Model:
                parts += entry("Model.repeat", thing.repeat, "####")
            if thing is ly.Failed:
                parts += [
                    "### `Failed`",
                    "The outcome of an experiment that ran but gave no result.",
                ]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
