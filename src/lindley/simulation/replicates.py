"""Many runs at each particle, for surrogates that keep none of them."""

import logging

import numpy as np

from lindley.arrays import Array
from lindley.errors import SimulatorError
from lindley.model.layout import Layout
from lindley.model.model import Model
from lindley.simulation.runner import describe_inputs, run

logger = logging.getLogger("lindley")


def replicate_runs(
    model: Model,
    layout: Layout,
    particles: Array,
    count: int,
    others: Array,
    designs: Array,
    seed: int,
) -> tuple[Array, Array]:
    """Outcomes of `count` runs at each particle, and of one run at each of `others`.

    The outcomes at each of `designs` stand end to end, and fail together.
    """
    parameters = np.vstack([others, np.repeat(particles, count, axis=0)])
    columns = []
    for index, design in enumerate(designs):
        runs = run(
            model, parameters, np.broadcast_to(design, (len(parameters), len(design))), seed + index
        )
        if runs.layout != layout:
            raise SimulatorError(
                f"At {describe_inputs(model, runs, 0)} the simulator gives only NaN, or outcomes "
                "of another shape. Correct it, or leave such designs out of the design space."
            )
        sources = np.arange(len(runs))
        if (crashed := runs.crashed).any():
            logger.warning(
                "%d runs are left out after errors such as %s",
                crashed.sum(),
                runs.errors[crashed][0],
            )
            # A crashed run's place goes to a finished one of the same group.
            for group in np.split(sources, range(len(others), len(runs), count)):
                lost = crashed[group]
                if lost.all():
                    raise SimulatorError(
                        f"Every run raised {runs.errors[group[0]]} at "
                        f"{describe_inputs(model, runs, group[0])}. Correct the simulator, or "
                        "return NaN if a real experiment would fail there too."
                    )
                group[lost] = np.resize(group[~lost], lost.sum())
        columns.append(runs.outcomes[sources])
    outcomes = np.hstack(columns)
    outcomes[np.isnan(outcomes).any(axis=1)] = np.nan
    return outcomes[len(others) :].reshape(len(particles), count, -1), outcomes[: len(others)]
