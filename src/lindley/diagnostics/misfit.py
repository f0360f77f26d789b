"""Signs that the model, or its prior, does not fit the record."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from lindley.arrays import Array
from lindley.belief.posterior import moments
from lindley.diagnostics.finding import Finding
from lindley.estimators.joint import outcomes_at
from lindley.estimators.pairs import DESIGNS, own_scores
from lindley.model.experiment import Experiment
from lindley.model.prior import Prior

DRAWS = 1024
_FOR_ALL, _FOR_ONE = 0.02, 0.005  # the chances of a false alarm that each check allows
_FAR_TAIL = 3e-4  # of the prior
_FURTHEST = 40.0  # a coordinate at which a bounded parameter is on its bound


class Checkable(NamedTuple):
    experiment: Experiment
    designs: Array
    outcomes: Array
    indices: Array  # in the record


def predictive_findings(
    rng: np.random.Generator, record: list[Checkable], draws: Array, describe: Callable[[int], str]
) -> list[Finding]:
    """Compare the record's log likelihood with that of records simulated from the posterior."""
    total, worst = np.zeros(len(draws)), np.full((2, len(draws)), -np.inf)
    typical: dict[int, float] = {}
    for experiment, *rows in record:
        for start in range(0, len(rows[0]), DESIGNS):
            designs, seen, indices = (each[start : start + DESIGNS] for each in rows)
            simulated = [
                outcomes_at(int(rng.integers(2**62)), experiment, draws, each[None])[0]
                for each in designs
            ]
            sides = np.repeat(seen[:, None], len(draws), axis=1), np.array(simulated)
            real, usual = (
                np.maximum(own_scores(experiment, side, draws, designs), -1e30) for side in sides
            )
            total += (usual - real).sum(axis=0)
            surprises = usual.mean(axis=1, keepdims=True) - [real, usual]
            worst = np.maximum(worst, surprises.max(axis=1))
            typical |= zip(indices.tolist(), np.median(surprises[0], axis=1), strict=True)

    if not typical:
        return []
    culprit = max(typical, key=typical.__getitem__)
    if (worst[1] >= worst[0] - 1e-9).mean() < _FOR_ONE:
        fault = f"{describe(culprit)} is far less likely than the model allows. Check its value"
    elif (total <= 1e-9).mean() < _FOR_ALL:
        fault = (
            "The observations scatter more than the model allows. Check its noise and its formula"
        )
    else:
        return []
    return [
        Finding(
            "surprising-outcome",
            f"{fault}, and the prior's range. outliers=0.05 limits the harm of stray values.",
        )
    ]


def edge_findings(
    rng: np.random.Generator, prior: Prior, values: Array, weights: Array
) -> list[Finding]:
    """Parameters that press against a bound of the prior, or lie far out in its tail."""
    before = prior.draw(rng, 2**15).values
    ends = prior.at(np.outer([-_FURTHEST, _FURTHEST], ~prior.discrete)).values
    mean, std = moments(values, weights)
    findings = []
    for index, name in enumerate(prior.layout.columns):
        ordered = np.sort(before[:, index])
        if not (ordered % 1).any():
            continue
        rank = weights @ np.searchsorted(ordered, values[:, index]) / len(ordered)
        side = int(rank > 0.5)
        tail, bound = min(rank, 1 - rank), ends[side, index]
        near, further = np.abs(np.quantile(ordered, np.abs(side - np.array([0.01, 0.1]))) - bound)
        # Where the likelihood still climbs at a hard bound, the posterior falls off exponentially.
        pressed = (
            near < 0.12 * further and tail < 0.15 and std[index] > 0.88 * abs(mean[index] - bound)
        )
        if pressed or tail < _FAR_TAIL:
            message = (
                f"The posterior of {name} (mean {mean[index]:.4g}) lies at the "
                f"{('lower', 'upper')[side]} edge of its prior, so the truth may be beyond it. "
                "Widen the prior, or check the units."
            )
            findings.append(Finding("prior-edge", message))
    return findings


UNINFORMATIVE = Finding(
    "uninformative",
    "No design tried gives an outcome that depends on what is to be learnt. Check that the model's "
    "function uses its parameters, and that the design ranges reach where they matter.",
)
