"""The command that shows a study. It reads a stored summary, and so needs no JAX."""

from collections.abc import Mapping
from typing import Any

from lindley.cli.folder import Folder
from lindley.cli.terminal import Answer
from lindley.report.contents import tables, warnings_of

_ROWS = 30


def status(answer: Answer, folder: Folder, refresh: bool) -> None:
    summary, changed = (None if refresh else folder.stored_summary()) or (folder.summarise(), False)
    if changed:
        answer.add(
            "model.py has changed since this was worked out. Add --refresh to work it out again.",
            "",
        )
    answer.add(model_changed=changed)
    add_summary(answer, summary)


def add_summary(answer: Answer, summary: Mapping[str, Any]) -> None:
    for title, rows in tables(summary, _ROWS).items():
        answer.add_table(title, rows)
    answer.add(
        *warnings_of(summary), **{key: value for key, value in summary.items() if key != "position"}
    )
