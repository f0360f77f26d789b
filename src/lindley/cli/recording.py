"""The commands that change the record."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from lindley.cli.folder import Folder
from lindley.cli.showing import add_summary
from lindley.cli.terminal import Answer
from lindley.cli.words import parsed, without_id
from lindley.errors import LindleyError, SheetError
from lindley.sheets.identity import row_ids, typed_id
from lindley.sheets.reading import read_sheet
from lindley.study.record import Id, Observation, rows_of


def tell(answer: Answer, folder: Folder, words: Sequence[str], id: str | None) -> None:
    words, id = without_id(words, id)
    design, outcome = parsed(folder, words, with_outcome=True)
    stored = folder.study.tell(design, outcome, _id(folder, id))
    answer.add(f"Stored as observation {stored}.", "", id=stored, ids=[stored])
    _add_posterior(answer, folder)


def tell_sheet(answer: Answer, folder: Folder, path: Path, all_new: bool) -> None:
    study, every = folder.study, read_sheet(path, folder.columns)
    if not (rows := [row for row in every if row.outcome is not None]):
        raise SheetError(
            f"No row of {path} has a result. Fill in {folder.columns.outcomes.columns[:8]}."
        )
    observations = []
    for row in rows:
        try:
            observations.append(Observation.of(study.model, 0, row.design, row.outcome))
        except LindleyError as error:
            raise SheetError(f"{path}, row {row.number}: {error}") from error

    log = study.keeper.read()
    known = set(log.versions)
    ids, before = row_ids(observations, [row.id for row in rows], log, all_new), log.length
    try:
        study.tell_all([(row.design, row.outcome, id) for row, id in zip(rows, ids, strict=True)])
    except LindleyError as error:
        if error.observation not in ids:
            raise
        raise SheetError(
            f"{path}, row {rows[ids.index(error.observation)].number}: {error} Nothing was "
            "imported."
        ) from error

    new, blank = min(log.length - before, len(rows)), len(every) - len(rows)
    _end_those_under_way(
        folder,
        [
            each
            for row, each, id in zip(rows, observations, ids, strict=True)
            if row.id is None and id not in known
        ],
    )
    answer.add(
        f"New observations stored: {new:,}.", ids=ids, added=new, known=len(rows) - new, blank=blank
    )
    if new < len(rows):
        answer.add(
            f"Rows already in the record: {len(rows) - new:,}. If they are new results, give "
            "them new ids, or add --new where there are no ids."
        )
    answer.add(*[f"Rows with no result yet: {blank:,}."] * bool(blank), "")
    _add_posterior(answer, folder)


def _end_those_under_way(folder: Folder, told: list[Observation]) -> None:
    """A row with no id keeps the one that marks its sheet, so the experiment's own is withdrawn."""
    study = folder.study
    waiting = {
        id: each.design_rows(study.model) for id, each in study.keeper.read().pending.items()
    }
    for rows in (each.design_rows(study.model) for each in told if waiting):
        if ended := [id for id, started in waiting.items() if np.allclose(started, rows, 1e-5, 0)]:
            study.retract(ended[0])
            del waiting[ended[0]]


def start(answer: Answer, folder: Folder, words: Sequence[str], id: str | None) -> None:
    words, id = without_id(words, id)
    stored = folder.study.start(parsed(folder, words, with_outcome=False)[0], _id(folder, id))
    answer.add(f"Experiment {stored} is under way. Tell its result with --id {stored}.", id=stored)
    folder.summarise()


def amend(answer: Answer, folder: Folder, id: str, words: Sequence[str]) -> None:
    study, log = folder.study, folder.study.keeper.read()
    old = study.keeper.told(known := typed_id(id, log))
    (cells,) = rows_of(study.model, [old])
    design, outcome = parsed(folder, words, with_outcome=True, before=cells)
    study.amend(known, outcome, design=design)
    answer.add(f"Observation {id} was {old}, and is now {log.told[known]}.", "", id=known)
    _add_posterior(answer, folder)


def retract(answer: Answer, folder: Folder, id: str) -> None:
    folder.study.retract(known := typed_id(id, folder.study.keeper.read()))
    answer.add(f"Observation {id} is withdrawn.", "", id=known)
    _add_posterior(answer, folder)


def _add_posterior(answer: Answer, folder: Folder) -> None:
    try:
        summary = folder.summarise()
    except LindleyError as error:  # the change is stored, and must not look as if it had failed
        answer.add(f"The posterior could not be worked out: {error}", warning=str(error))
    else:
        add_summary(answer, summary | {"observations": []})
        del answer.data["observations"]


def _id(folder: Folder, text: str | None) -> Id | None:
    return None if text is None else typed_id(text, folder.study.keeper.read())
