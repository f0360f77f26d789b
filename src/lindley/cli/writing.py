"""The commands that write files."""

from importlib.resources import files as package_files
from pathlib import Path
from typing import Any

import numpy as np

from lindley.cli.folder import Folder
from lindley.cli.terminal import Answer
from lindley.errors import OptionError
from lindley.model.layout import column_name
from lindley.policies.files import check_replaceable
from lindley.sheets import files
from lindley.study.record import rows_of
from lindley.study.schooling import train_policy


def new(answer: Answer, folder: Path) -> None:
    source = folder / "model.py"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with source.open("x", encoding="utf-8") as file:
            file.write(package_files("lindley.cli").joinpath("model.py.txt").read_text("utf-8"))
    except OSError as error:
        raise OptionError(
            f"Cannot make {source}: {error.strerror}. Choose another folder."
        ) from error
    answer.add(f"Wrote {source}. Edit it, then: lindley check {folder}", path=str(source))


def report(answer: Answer, folder: Folder, output: Path | None) -> None:
    folder.study.report(path := output or folder.path / "report.html")
    answer.add(f"Wrote {path}.", path=str(path))


def train(
    answer: Answer,
    folder: Folder,
    horizon: int,
    steps: int | None,
    minutes: float | None,
    output: Path | None,
) -> None:
    (model, options), path = folder.definitions, output or folder.path / "policy.npz"
    check_replaceable(path)
    shared = {
        n: options[n]
        for n in ("target", "surrogate", "budget", "executor", "seed")
        if options.get(n) is not None
    }
    checkpoint = folder.path / f"training-{horizon}.db"
    policy = train_policy(
        model, horizon, steps=steps, minutes=minutes, checkpoint=checkpoint, **shared
    )
    policy.save(path)
    name = str(path.relative_to(folder.path) if path.is_relative_to(folder.path) else path)
    answer.add(
        f"Wrote {path} after {policy.steps:,} steps. To use it, put 'policy': {name!r} in "
        "`options` in model.py.",
        path=str(path),
        steps=policy.steps,
    )


def export(answer: Answer, folder: Folder, output: Path | None, draws: int, kind: str) -> None:
    study, place = folder.study, output or folder.path / "export"
    rows = rows_of(study.model, list(study.keeper.read().told.values()))
    names = ["id", *folder.columns.designs.columns, *folder.columns.outcomes.columns]
    names = list(
        dict.fromkeys([*names, *(name for row in rows for name in row if name.lower() != "failed")])
    )
    observations = [[_cell(row, name, names) for name in names] for row in rows]
    drawn = {
        column_name(name, index): each[:, *index].tolist()
        for name, each in study.posterior.sample(draws).items()
        for index in np.ndindex(each.shape[1:])
    }
    try:
        place.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise OptionError(
            f"Cannot make {place}: {error.strerror}. Choose another with -o."
        ) from error
    table: Any
    for name, table in (
        ("observations", [names, *observations]),
        ("posterior", [list(drawn), *zip(*drawn.values(), strict=True)]),
    ):
        files.write(path := place / f"{name}.{kind}", table)
        answer.add(f"Wrote {path}.", **{name: str(path)})


def _cell(row: dict[str, object], name: str, names: list[str]) -> object:
    """As `tell --sheet` reads it back."""
    value = row.get(
        name, "failed" if row.get("failed" if "failed" not in names else "Failed") else None
    )
    return str(tuple(value)) if isinstance(value, list) else value
