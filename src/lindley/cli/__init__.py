"""The `lindley` command. Heavy imports wait inside the commands, so that `--help` is quick."""

import sys
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import App, CycloptsError, Parameter

from lindley.errors import LindleyError

app = App(name="lindley", help="Bayesian experimental design: which experiment to run next.")


@app.command
def demo(
    problem: Literal["death", "death-series", "linear", "sir"] = "death",
    /,
    *,
    output: Annotated[Path | None, Parameter(name=["--output", "-o"])] = None,
    likelihood: Annotated[bool, Parameter(negative="")] = False,
    seed: int = 0,
) -> None:
    """Run four rounds of a study against a simulated truth, and draw them.

    Parameters
    ----------
    problem
        The model to study.
    output
        Where to write the picture. By default, lindley-PROBLEM.png.
    likelihood
        Use the model's likelihood, where it has one, in place of its simulator alone.
    seed
        For the study and for the simulated experiments.
    """
    from lindley.cli.demo import run_demo

    run_demo(problem.replace("-", "_"), output or Path(f"lindley-{problem}.png"), likelihood, seed)


def main(arguments: list[str] | None = None) -> None:
    """A user's mistake exits with status 2 and no traceback."""
    try:
        app(arguments, exit_on_error=False)
    except CycloptsError:
        sys.exit(2)
    except LindleyError as error:
        print(f"lindley: {error}", file=sys.stderr)
        sys.exit(2)
