"""The commands that look ahead."""

import time
import zlib
from pathlib import Path

import numpy as np

from lindley.cli.folder import Folder
from lindley.cli.terminal import Answer
from lindley.errors import OptionError, SheetError
from lindley.report.contents import design_text
from lindley.seeds import stream
from lindley.sheets import files
from lindley.sheets.reading import read_sheet
from lindley.simulation.runner import PILOT, run
from lindley.study import allocation, explaining, planning

_QUICK = 60.0  # seconds of simulation that `check` may spend


def ask(answer: Answer, folder: Folder, count: int, sheet: Path | None, start: bool) -> None:
    study, model = folder.study, folder.study.model
    if sheet:
        _check_replaceable(folder, sheet)
    designs = [study.ask()] if count == 1 else study.ask_batch(count)
    goal, flat = study.keeper.goal(), model.design_rows(designs).reshape(1, -1)
    gain, reasons = planning.estimate(goal, flat)[0], explaining.reasons(goal, flat[0])
    # The same question gets the same ids; a later plan, or one under another name, does not.
    plan = zlib.crc32(repr((study.keeper.read().length, count, sheet and sheet.name)).encode())
    ids = [f"plan{plan:08x}_{index + 1}" for index in range(count)]
    if sheet:
        columns = folder.columns
        blanks = [None] * columns.outcomes.size
        rows = [
            [id, *columns.cells(design), *blanks] for id, design in zip(ids, designs, strict=True)
        ]
        files.write(sheet, [["id", *columns.designs.columns, *columns.outcomes.columns], *rows])

    for id, design in zip(ids, designs, strict=True):
        answer.add(
            f"Run next: {design_text(design, model.space.units)}" + f" (under way as {id})" * start
        )
    answer.add(
        f"Expected gain: {gain}",
        *reasons.sentences(),
        designs=designs,
        eig={
            name: getattr(gain, name)
            for name in ("value", "stderr", "lower", "upper", "method", "utility", "notes")
        },
        typical_share=reasons.typical,
        nearly_as_good={each.name: each.as_good for each in reasons.slices},
    )
    if model.cost:
        answer.add(f"Cost: {(cost := float(model.cost(flat)[0])):g}", cost=cost)
    if sheet:
        answer.add(
            f"Wrote {sheet}. Fill it in, then: lindley tell {folder.path} --sheet {sheet}",
            sheet=str(sheet),
        )
    if start:
        answer.add(ids=[study.start(design, id) for id, design in zip(ids, designs, strict=True)])
    if start or folder.stored_summary() is None:
        folder.summarise()


def _check_replaceable(folder: Folder, sheet: Path) -> None:
    """Only a plan with no results may be written over."""
    try:
        is_free = not sheet.exists() or all(
            row.outcome is None for row in read_sheet(sheet, folder.columns)
        )
    except SheetError:
        is_free = False
    if not is_free:
        raise SheetError(
            f"{sheet} exists, and is not a blank plan. Give another name, so that nothing is lost."
        )


def stop(answer: Answer, folder: Folder, sd: float | None, gain: float | None) -> None:
    if sd is None and gain is None:
        raise OptionError("There is no rule for stopping. Give --sd, --gain or both.")
    verdict = folder.study.should_stop(sd, gain)
    answer.add(
        "Stop: the goal is reached." if verdict else "Go on: the goal is not yet reached.",
        stop=verdict,
    )


def check(answer: Answer, folder: Folder) -> None:
    study, rng = folder.study, stream(0, "try")
    model, options = study.model.single(), study.keeper.goal().inference.options
    layout, count = folder.columns.outcomes, PILOT if options.surrogate else 1000
    shapes = {
        "parameters": model.prior.layout.shapes,
        "design": folder.columns.designs.shapes,
        "outcomes": layout.shapes,
    }
    for title, each in shapes.items():
        answer.add(
            f"{title.capitalize()}: " + ", ".join(f"{n}{list(s) or ''}" for n, s in each.items()),
            **{title: dict(each)},
        )

    seconds = 0.0
    if not model.process:
        inputs = (
            model.prior.draw(rng, count).values,
            allocation.anywhere(rng, model.feasible, count),
        )
        began = time.perf_counter()
        runs = run(model.using(options.executor), *inputs, 0)
        seconds, valid = (
            (time.perf_counter() - began) / count,
            runs.outcomes[~np.isnan(runs.outcomes).any(axis=1)],
        )
        answer.add(
            f"{len(valid):,} of {count:,} trial runs gave numbers, at {seconds * 1e3:.3g} ms each.",
            "",
            seconds_per_run=seconds,
        )
        if len(valid) and runs.layout:
            ranges = dict(
                zip(
                    runs.layout.columns,
                    np.quantile(valid, [0, 0.5, 1], axis=0).T.tolist(),
                    strict=True,
                )
            )
            rows = [[name, *(f"{x:.4g}" for x in each)] for name, each in list(ranges.items())[:20]]
            answer.add_table(
                "Outcomes under the prior", [["output", "least", "median", "most"], *rows]
            )
            answer.add(prior_predictions=ranges)

    needed = allocation.Allowance(options.budget, options.work, True, model.space.size).opening
    if options.surrogate and needed * seconds > _QUICK:
        answer.add(
            f"The first ask will take about {needed * seconds / 60:,.0f} minutes for {needed:,} "
            "runs, so the information gain was not tried. Set 'budget' or 'executor' in options.",
            findings=[],
        )
        return
    findings = study.check()
    answer.add(
        *(list(map(str, findings)) or ["No faults found."]),
        findings=[vars(each) for each in findings],
    )
