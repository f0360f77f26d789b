"""Inference about one running process, from a simulator of its whole path.

The likelihood of a path is the product of each observation's density given those before it. Each
of those gets a neural surrogate of its own, from runs that share the earlier observations' times.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, cast, final

import numpy as np

from lindley.arrays import Array
from lindley.belief import smc
from lindley.diagnostics.finding import Finding
from lindley.diagnostics.predictive_checks import PredictiveCheckData
from lindley.diagnostics.simulator import crash_findings, fit_findings
from lindley.digests import digest
from lindley.errors import OutcomeError, SimulatorError
from lindley.estimators import Estimate
from lindley.experiments.process import HistoryConditioned
from lindley.inference import allocation, fitting
from lindley.inference.backend import State
from lindley.inference.fitting import Fitter, trim_outliers, with_surrogate_error
from lindley.inference.likelihood import check_exact_past
from lindley.inference.run_cache import RunCache
from lindley.inference.smc_backend import MonteCarloUtility, SMCBackend
from lindley.model.model import Model
from lindley.options.options import Options
from lindley.planning.expected_utility import Ensemble
from lindley.record.observation import Observation
from lindley.record.store import Store
from lindley.search.protocol import Objective
from lindley.search.sampling import latin_hypercube
from lindley.simulation.runs import Runs
from lindley.spaces.layout import Layout
from lindley.spaces.space import DesignSpace
from lindley.spaces.variables import Real, Schedule
from lindley.surrogates.protocol import FittedSurrogate, Trained

# The usual runs behind one surrogate, and its share of a budget. A round may fit three to plan
# with, and one for the outcome.
_PLANNING, _TELLING = (20_000, 0.2), (12_000, 0.35)
_OVERHEAD = 48 + allocation.OVERHEAD  # the pilot and the checks of the seed and noise take 48 runs


@dataclass(frozen=True)
class ProcessState(State):
    outcomes: Array
    fits: list[FittedSurrogate]  # of each observation, given those before it
    doubts: list[Finding]  # about those fits and their runs


class _Conditional(NamedTuple):
    """A surrogate of the next observations, given those in the record."""

    fit: FittedSurrogate
    runs: Runs  # whose designs are the times of those observations
    findings: list[Finding]


@final
class ProcessBackend(SMCBackend[ProcessState]):
    runs: RunCache

    def __init__(
        self, model: Model, options: Options, store: Store | None, fixed_designs: Array | None
    ) -> None:
        super().__init__(model, options, store, fixed_designs)
        self.surrogate = cast(Trained, options.surrogate)
        self.state_type = fitting.with_fits_of(ProcessState, [self.surrogate])
        self._plans: dict[tuple[str, int], _Conditional] = {}  # by the record and the count ahead

    @staticmethod
    def suits(model: Model, options: Options) -> bool:
        return bool(model.process and options.surrogate)

    def init(self) -> ProcessState:
        belief = self.prior_belief(fitting.PARTICLES * self.options.effort.work)
        return ProcessState(belief, np.empty((0, 1)), 0, np.empty((0, 1)), [], [])

    def validate(self, observation: Observation) -> None:
        self._rows(observation)

    def update(
        self, state: ProcessState, observation: Observation
    ) -> tuple[ProcessState, list[Finding]]:
        prior = self.model.prior
        for time, outcome in zip(*self._rows(observation), strict=True):
            rng, told = self.stream("tell", len(state.designs)), len(state.designs)
            times = np.tile(time, (self._run_count(*_TELLING), 1))
            fit, _, findings = self._conditional(rng, state, times, f"tell {time[0].item()}")
            designs = np.vstack([state.designs, time])
            outcomes = np.vstack([state.outcomes.reshape(-1, len(outcome)), outcome])
            fits, doubts = [*state.fits, fit], state.doubts + findings
            state = replace(state, designs=designs, outcomes=outcomes, fits=fits, doubts=doubts)
            earlier, new = (self.likelihood(state, x) for x in (slice(told), slice(told, None)))
            belief = smc.update(rng, state.belief, prior, earlier, new)[0]
            state = replace(state, belief=trim_outliers(rng, belief, prior, self.likelihood(state)))
        self._plans.clear()
        self.runs.add_probes(_record_digest(state), state.belief, state.designs.T)
        return state, state.doubts

    def expected_utility(self, state: ProcessState, options: Options) -> MonteCarloUtility:
        return _ProcessUtility(self, state, options)

    def layout(self) -> Layout:
        _by_time(pilot := self.runs.pilot(), 1)
        shapes = pilot.layout.shapes if pilot.layout else {}
        return Layout({name: shape[1:] for name, shape in shapes.items()})

    def findings(self, state: ProcessState, record: Sequence[Observation]) -> list[Finding]:
        found = super().findings(state, record)
        self.runs.check_noise()
        # With no record, the check above has already fitted the plan for one.
        planned = [] if len(state.designs) else self.fit_ahead(state, 1).findings
        return found + list({each.code: each for each in planned + state.doubts}.values())

    def ensemble(self, state: ProcessState, copies: int) -> Ensemble:
        fit, history = self.fit_ahead(state, copies).fit, _history(state.outcomes[None])[0]
        return Ensemble([HistoryConditioned(each, history) for each in fit.members], fit.outputs)

    def fit_ahead(self, state: ProcessState, copies: int) -> _Conditional:
        """Fit a surrogate of so many further observations at any times, or recall it."""
        if (key := (_record_digest(state), copies)) not in self._plans:
            rng = self.stream("plan", len(state.designs), copies)
            times = self._times_ahead(rng, state, copies, self._run_count(*_PLANNING))
            self._plans[key] = self._conditional(rng, state, times, f"plan {copies}")
            self.notices.warn(self._plans[key].findings)
        return self._plans[key]

    def predictive_data(self, state: ProcessState) -> list[PredictiveCheckData]:
        parts = []
        for index, fit in enumerate(state.fits):
            design = np.hstack([state.designs[[index]], _history(state.outcomes[None, :index])])
            coded = fit.encoder.encode(state.outcomes[[index]])
            parts.append(PredictiveCheckData(fit.averaged, design, coded, np.array([index])))
        return parts

    def output_names(self, state: ProcessState) -> list[str]:
        """Name only a single output, since each observation's fit encodes several its own way."""
        return self.layout().columns if self.layout().size == 1 else []

    def _conditional(
        self, rng: np.random.Generator, state: ProcessState, times: Array, name: str
    ) -> _Conditional:
        """Simulate paths through the record's times and each row of `times`, and fit them."""
        (count, ahead), told, prior = times.shape, len(state.designs), self.model.prior
        self.runs.check_noise()
        if told:
            proposal = smc.DefensiveProposal(rng, state.belief, prior)
            parameters = allocation.within_support(rng, proposal, count)
        else:
            parameters = prior.draw(rng, count).values
        step = f"{name} {_record_digest(state)}"
        every = np.hstack([np.tile(state.designs.T, (count, 1)), times])
        runs = self.runs.extend(None, step, (parameters, every), int(rng.integers(2**62)))[0]

        paths, times = _by_time(runs, told + ahead), runs.designs[:, told:]
        history = _history(np.nan_to_num(paths[:, :told]))
        new = paths[:, told:].reshape(len(runs), -1)
        variables: dict[str, Schedule | Real] = {"times": Schedule(ahead, 0, 1)}
        if told:
            variables["history"] = Real(0, 1, shape=history.shape[1:])
        space, layout = DesignSpace(variables), Layout({"y": new.shape[1:]})
        given = Runs(runs.parameters, np.hstack([times, history]), new, runs.errors, layout)
        fitter = Fitter(self.surrogate, rng, self.cache, f"fits {name.split()[0]} {ahead}", step)
        fit = fitter.fit(given, space, 0, fitter.fit(given, space, 0, None))

        # No budget fits an outcome that has no noise, so the usual advice would mislead.
        is_explained = any(each.code == "no-noise" for each in self.notices.findings)
        findings = crash_findings(self.model.path(told + ahead), runs) if runs.crashed.any() else []
        findings += [] if is_explained else fit_findings(fit.assessment)
        return _Conditional(fit, replace(runs, designs=times), findings)

    def _times_ahead(
        self, rng: np.random.Generator, state: ProcessState, copies: int, count: int
    ) -> Array:
        if (fixed := self.fixed_designs) is not None:
            order = rng.random((count, max(len(fixed), copies))).argsort(axis=1)[:, :copies]
            return np.sort(fixed[order % len(fixed), 0], axis=1)
        space, last = self.model.space, state.designs.max(initial=-np.inf)
        start = space.to_unit(np.array([[last]])) if last > -np.inf else 0
        points = start + (1 - start) * latin_hypercube(rng, count * copies, 1)
        feasible = self.model.feasible.after(0, last)
        return np.sort(space.from_unit(feasible.project(points, 6)).reshape(count, copies), axis=1)

    def _run_count(self, usual: int, share: float) -> int:
        budget, work = self.options.budget, self.options.effort.work
        return int(usual * work if budget is None else share * (budget - _OVERHEAD))

    def _rows(self, observation: Observation) -> tuple[Array, Array]:
        outcomes, marks = observation.outcome_rows(self.layout())
        check_exact_past(marks)
        if not np.isfinite(outcomes).all():
            raise OutcomeError(
                f"The outcome {observation} is not finite. With process=, tell only observations "
                "that gave numbers."
            )
        return observation.design_rows(self.model), outcomes


class _ProcessUtility(MonteCarloUtility):
    backend: ProcessBackend

    def objective(self, rng: np.random.Generator, copies: int) -> Objective:
        runs = self.backend.fit_ahead(self.state, copies).runs
        # A run that crashes loses its whole path, so the last of its times takes the blame.
        latest = replace(runs, designs=runs.designs[:, -1:])
        return fitting.avoiding_crashes(self.model, latest, super().objective(rng, copies))

    def estimate(self, rng: np.random.Generator, designs: Array) -> Estimate:
        found = super().estimate(rng, designs)
        fit, runs, findings = self.backend.fit_ahead(self.state, designs.shape[1])
        return with_surrogate_error(found, self.backend.surrogate.name, fit, 1, len(runs), findings)


def _record_digest(state: ProcessState) -> str:
    return digest(state.designs, state.outcomes)


def _history(paths: Array) -> Array:
    """Flatten outcomes (n, times, outputs), latest first. Padding lets rounds share programs."""
    count, length, outputs = paths.shape
    places = 1 << (length - 1).bit_length() if length else 0
    padded = np.pad(paths[:, ::-1], [(0, 0), (0, places - length), (0, 0)])
    return padded.reshape(count, places * outputs)


def _by_time(runs: Runs, length: int) -> Array:
    """Return the outcomes with the shape (runs, times, outputs)."""
    if runs.layout is None or np.isnan(runs.finished().outcomes).any():
        raise SimulatorError(
            "With process=, the simulator gave NaN, which cannot be assigned to one time. Return "
            "numbers for every time, such as zero once the process has ended."
        )
    if any(shape[:1] != (length,) for shape in runs.layout.shapes.values()):
        raise SimulatorError(
            f"With process=, the simulator was given {length} times, and its outcomes have the "
            f"shapes {dict(runs.layout.shapes)}. Return each with a first axis as long as the "
            "times."
        )
    parts = runs.layout.split(runs.outcomes).values()
    return np.concatenate([part.reshape(len(runs), length, -1) for part in parts], axis=2)
