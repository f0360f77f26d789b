"""The default surrogate: an ensemble of mixture density networks, fitted to runs."""

from dataclasses import dataclass
from functools import cached_property, partial
from numbers import Integral
from typing import final

import numpy as np

from lindley.arrays import Array
from lindley.compiled import across_cores, in_chunks
from lindley.errors import OptionError, SimulatorError
from lindley.model.space import DesignSpace
from lindley.networks.density import MixtureNetwork
from lindley.networks.training import BATCH, Schedule, train
from lindley.simulation.runs import Runs
from lindley.surrogates.assessment import Assessment, assess
from lindley.surrogates.coding import OutputCode
from lindley.surrogates.frame import Frame
from lindley.surrogates.learned import Averaged, Learned, predicted_shares, run_loss

MAX_OUTPUTS = 200
TWIN_SPACING = 8
"""Of each so many consecutive runs, the first two should share their inputs: see `assess`."""
_FOLDS = 8
_MOST_HELD_OUT = 4096

import os


def env(n, d):
    return type(d)(os.environ.get(n, d))


@final
@dataclass(frozen=True)
class Fit:
    """Each member has held out its own fold of the runs, ever since it began."""

    code: OutputCode
    members: list[Learned]
    assessment: Assessment

    @cached_property
    def averaged(self) -> Averaged:
        return Averaged.of(self.members)


@final
@dataclass(frozen=True)
class Neural:
    """A learned density of the outcome given the parameters and the design.

    Args:
        members: Networks in the ensemble. Their disagreement is the surrogate's error bar.
        components: Mixture components for each output. Raise it for outcomes with many modes.
        width: Units in each hidden layer.
        training: A multiplier for the number of training steps.
    """

    members: int = 4
    components: int = env("K", 4)
    width: int = env("W", 48)
    training: float = env("TR", 1.0)

    def __post_init__(self) -> None:
        sizes = self.members, self.components, self.width
        whole = all(isinstance(size, Integral) and size > 0 for size in sizes)
        if not (whole and 2 <= self.members <= _FOLDS and self.training > 0):
            raise OptionError(f"{self} cannot be built. Give positive sizes, and 2 to 8 members.")

    def fit(
        self,
        rng: np.random.Generator,
        runs: Runs,
        space: DesignSpace,
        focus: int,
        earlier: Fit | None,
    ) -> Fit:
        """Fit all runs. Those from index `focus` on mark the region where accuracy matters most.

        Training goes on from `earlier` while its scales still suit the runs.
        """
        positions = np.flatnonzero(~runs.crashed)
        runs, focused = runs.take(positions), positions >= focus
        _check_outputs(runs)
        if (~np.isnan(runs.outcomes[focused, 0])).sum() < 50:
            focused[:] = True
        if earlier is not None and _still_suits(earlier, runs, focused):
            code, networks = earlier.code, [member.network for member in earlier.members]
            coded = code.encode(runs.outcomes)
            frame = earlier.members[0].frame.spanning(coded)
            schedule = self._schedule(len(runs), fresh=False)
        else:
            code = OutputCode.fit(runs.outcomes)
            coded = code.encode(runs.outcomes)
            frame = Frame.fit(runs.parameters, runs.designs, coded, code.whole, space, focused)
            sizes = *frame.sizes(), len(code.kept), self.components, self.width
            networks = [MixtureNetwork.initial(rng, *sizes) for _ in range(self.members)]
            schedule = self._schedule(len(runs), fresh=True)

        rows = frame.rows(runs.parameters, runs.designs, coded)
        folds = positions // TWIN_SPACING % _FOLDS
        inputs = np.column_stack([runs.parameters, runs.designs])
        twins = np.append((inputs[1:] == inputs[:-1]).all(axis=1), False) & (
            positions % TWIN_SPACING == 0
        )

        def trained(
            schedule: Schedule, task: tuple[int, np.random.Generator]
        ) -> tuple[MixtureNetwork, float]:
            fold, its_rng = task
            training, held_out = np.flatnonzero(folds != fold), _held_out(folds, fold)
            return train(its_rng, run_loss, networks[fold], rows, training, held_out, schedule)

        loss = np.inf
        for _ in range(3):
            results = across_cores(partial(trained, schedule), enumerate(rng.spawn(self.members)))
            networks, before = [network for network, _ in results], loss
            loss = float(np.mean([each for _, each in results]))
            assessment = _assessed(rng, networks, rows, folds, twins)
            if os.environ.get("V"):
                print(
                    "fit",
                    len(runs),
                    schedule,
                    round(loss, 4),
                    assessment,
                    frame.outputs.spread.ravel()[:3].round(1),
                    frame.outputs.knee.ravel()[:3],
                    flush=True,
                )
            if not (assessment.is_poor or assessment.missed > 0.02) or loss > before - 0.02:
                break
            schedule = schedule._replace(steps=3 * schedule.steps)
        can_fail = np.array(coded[:, -1].any())
        return Fit(code, [Learned(frame, network, can_fail) for network in networks], assessment)

    def _schedule(self, runs: int, *, fresh: bool) -> Schedule:
        # Few runs are soon learnt by heart, so they get fewer steps and more decay.
        steps = (
            self.training
            * (env("S0", 20.0) if fresh else env("S1", 8.0))
            * np.sqrt(runs)
            * 128
            / BATCH
        )
        return Schedule(
            int(steps), env("R0", 0.01) if fresh else env("R1", 0.004), env("WD", 200.0) / runs
        )


def _check_outputs(runs: Runs) -> None:
    if runs.layout is None:
        raise SimulatorError(
            f"All {len(runs)} runs of the simulator gave NaN or an infinite value. Correct it, "
            "or narrow the prior and the design space to where it works."
        )
    if runs.layout.size > MAX_OUTPUTS:
        raise SimulatorError(
            f"An outcome holds {runs.layout.size} numbers, and the limit for a surrogate is "
            f"{MAX_OUTPUTS}. Reduce it to a few features with summary=."
        )


def _still_suits(earlier: Fit, runs: Runs, focused: Array) -> bool:
    frame, outcomes = earlier.members[0].frame, runs.outcomes[focused]
    return (
        frame.parameters.resolves(runs.parameters[focused])
        and earlier.code.breaks_a_rule(outcomes).mean() <= 0.002
        and earlier.code.is_off_grid(outcomes).mean() <= 0.03
    )


def _held_out(folds: Array, fold: int) -> Array:
    return np.flatnonzero(folds == fold)[-_MOST_HELD_OUT:]


def _assessed(
    rng: np.random.Generator,
    networks: list[MixtureNetwork],
    rows: Array,
    folds: Array,
    twins: Array,
) -> Assessment:
    held_out = [_held_out(folds, fold) for fold in range(len(networks))]
    shares = [
        in_chunks(partial(predicted_shares, network), 512, rows[its_rows])
        for network, its_rows in zip(networks, held_out, strict=True)
    ]
    order = np.concatenate(held_out)
    return assess(
        rng, np.concatenate(shares), np.flatnonzero(twins[order][:-1] & (np.diff(order) == 1))
    )
