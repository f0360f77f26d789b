"""A whole study against a simulated truth."""

import time
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.backend_bases import FigureCanvasBase
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from lindley import problems
from lindley.arrays import Array
from lindley.belief.posterior import Posterior
from lindley.cli.progress import progress
from lindley.errors import OptionError
from lindley.model.layout import describe
from lindley.model.model import Model
from lindley.report.rounds import Round, rounds_figure
from lindley.simulation.truth import simulate
from lindley.study.study import Study

_ROUNDS, _CURVE_POINTS = 4, 15


def run_demo(problem: str, picture: Path, likelihood: bool, seed: int) -> None:
    if picture.suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
        raise OptionError(f"Cannot draw to {picture}. End the name with .png, .svg or .pdf.")
    if not picture.parent.is_dir():
        raise OptionError(
            f"The folder {picture.parent} does not exist. Make it, or choose another."
        )
    began, console = time.perf_counter(), Console(highlight=False, markup=False)
    make = getattr(problems, problem)
    model = make() if problem == "sir" else make(black_box=not likelihood)
    truth, study = problems.TRUTHS[problem], Study(model, seed=seed)
    source = "its likelihood" if model.likelihood else "a simulator alone"
    console.print(f"The {problem} model, from {source}. The hidden truth is {describe(truth)}.")

    rounds = []
    for number in range(1, _ROUNDS + 1):
        with progress(f"Round {number}"):
            design = study.ask()
            settings, chosen, designs = _slice_through(model, design)
            gains = study.eig([*designs, design])
            outcome = simulate(model, truth, design, seed=seed * _ROUNDS + number)
            study.tell(design, outcome)
            posterior = study.posterior
        rounds.append(
            Round(settings, gains.value[:-1], gains.stderr[:-1], chosen, posterior.sample(8000))
        )
        console.print(f"\nRound {number}: {describe(design)} gave {outcome}", style="bold")
        console.print(f"Expected gain {gains[-1]}")
        console.print(_table(posterior, truth))

    try:
        rounds_figure(
            f"{problem}, from {source}", model.space.layout.columns[0], rounds, truth
        ).savefig(picture, dpi=130)
    except OSError as error:
        raise OptionError(
            f"Cannot write {picture}: {error.strerror}. Choose another with -o."
        ) from error
    console.print(f"\nWrote {picture} after {time.perf_counter() - began:.0f} s.", soft_wrap=True)


def _slice_through(
    model: Model, design: dict[str, Any]
) -> tuple[Array, float, list[dict[str, Any]]]:
    """Designs along the first coordinate, with the others as in `design`."""
    flat = model.space.encode(design)
    points = np.tile(model.space.to_unit(flat), (_CURVE_POINTS, 1))
    # A schedule's first time goes no further than its second.
    end = points[0, 1] if len(flat) > 1 else 1
    points[:, 0] = end * np.linspace(0, 1, _CURVE_POINTS) ** 1.5
    rows = model.space.from_unit(points)
    return rows[:, 0], float(flat[0]), [model.space.decode(row) for row in rows]


def _table(posterior: Posterior, truth: dict[str, float]) -> Table:
    table = Table("parameter", box=box.SIMPLE_HEAD, show_edge=False)
    for heading in ("mean", "sd", "2.5%", "97.5%", "truth"):
        table.add_column(heading, justify="right")
    mean, std, interval = posterior.mean(), posterior.std(), posterior.interval()
    for name, value in truth.items():
        figures = mean[name], std[name], *interval[name], value
        table.add_row(Text(name), *(f"{figure:.3f}" for figure in figures))
    return table
