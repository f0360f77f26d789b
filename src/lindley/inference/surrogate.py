"""Sequential neural likelihood (Papamakarios et al., 2019), or ratio (Hermans et al., 2020).

One surrogate serves all parameters and designs. Each round adds runs where the posterior lies,
and fits it again.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import cast, final

import numpy as np

from lindley.arrays import Array
from lindley.belief import smc
from lindley.diagnostics import noise
from lindley.diagnostics.finding import Finding
from lindley.diagnostics.predictive_checks import PredictiveCheckData
from lindley.diagnostics.simulator import crash_findings, fit_findings, surprising, why_implausible
from lindley.digests import digest
from lindley.errors import DesignError, SimulatorError
from lindley.estimators import Auto, Estimate
from lindley.inference import allocation, fitting, simulated_rows
from lindley.inference.backend import State
from lindley.inference.fitting import Fitter, with_surrogate_error
from lindley.inference.run_cache import RunCache
from lindley.inference.smc_backend import MonteCarloUtility, SMCBackend
from lindley.model.model import Model
from lindley.options.options import Options
from lindley.planning.acquisition import Acquisition
from lindley.planning.expected_utility import Ensemble
from lindley.record.observation import Observation
from lindley.record.store import Store
from lindley.search.protocol import Objective
from lindley.search.sampling import latin_hypercube
from lindley.simulation.runner import PILOT
from lindley.simulation.runs import Runs
from lindley.spaces.formatting import describe
from lindley.spaces.layout import Layout
from lindley.surrogates import DEFAULTS
from lindley.surrogates.protocol import FittedSurrogate, Trained

logger = logging.getLogger("lindley")

_MOST_EXAMINED = 64  # rows of one long list, for outcomes that the simulator cannot give
# A refit follows each of the first rounds, and then each time that the record has grown so much.
_ALWAYS_REFITTED, _REFIT_GROWTH = 24, 1.125
_INITIAL_SHARES = 0.4, 0.7, 1.0  # of the runs; the first go everywhere, the rest near good designs
_MOST_COPIES = 4  # a few designs together show which parts of the space any number would use
_RANKED, _MOST_RANKED = 48, 256  # designs for each dimension, and in all


@dataclass(frozen=True)
class SurrogateState(State):
    outcomes: Array
    marks: Array
    fits: list[FittedSurrogate]  # none at first; then that of whole outcomes, and one for each mask
    batches: list[str]  # the purposes of the runs behind them
    refitted: int  # the steps of the record at the last refit
    surprises: list[Finding]
    doubts: list[Finding]  # about the fit of whole outcomes and the runs behind it

    def by_mask(self) -> list[tuple[simulated_rows.Mask, Array]]:
        return simulated_rows.by_mask(self.outcomes, self.marks)


@final
class SurrogateBackend(SMCBackend[SurrogateState]):
    runs: RunCache

    def __init__(
        self, model: Model, options: Options, store: Store | None, fixed_designs: Array | None
    ) -> None:
        super().__init__(model, options, store, fixed_designs)
        chosen = cast(Trained, options.surrogate)
        self._candidates = DEFAULTS if options.surrogate_is_default else (chosen,)
        self.state_type = fitting.with_fits_of(SurrogateState, self._candidates)
        dimension = model.space.size if fixed_designs is None else 1
        work, is_study = options.effort.work, store is not None
        self._budget = allocation.SimulationBudget(options.budget, work, is_study, dimension)

    @staticmethod
    def suits(model: Model, options: Options) -> bool:
        return isinstance(options.surrogate, Trained)

    def init(self) -> SurrogateState:
        belief = self.prior_belief(fitting.PARTICLES * self.options.effort.work)
        designs, outcomes = np.empty((0, self.model.space.size)), np.empty((0, 0))
        return SurrogateState(belief, designs, 0, outcomes, outcomes, [], [], 0, [], [])

    def prepare(self, state: SurrogateState) -> tuple[SurrogateState, list[Finding]]:
        """Learn the whole design space, then spend the rest of the runs on its better parts."""
        if state.fits:
            return state, []
        rng, space = self.stream("opening"), self.model.space
        fitter = self._fitter(rng, "initial")
        logger.info("Learning the simulator with the %s surrogate", self.surrogate().name)
        shares = _INITIAL_SHARES if self.fixed_designs is None else [1.0]
        broad, *later = (int(share * self._budget.initial) for share in shares)
        inputs = self.runs.prior_inputs(rng, broad - PILOT)
        runs, purpose = self.runs.extend(self.runs.pilot(), "initial", inputs)
        noise.check_precision(runs)
        state = replace(state, fits=[fitter.fit(runs, space, 0, None)], batches=["pilot", purpose])
        if not later:  # the later stages' training is worth having even without their runs
            state = replace(state, fits=[fitter.fit(runs, space, 0, state.fits[0])])
        for stage, (done, reached) in enumerate(zip([broad, *later], later, strict=False)):
            designs = self._near_best(rng, state, reached - done)
            parameters = self.model.prior.draw(rng, len(designs)).values
            runs, purpose = self.runs.extend(runs, f"initial {stage}", (parameters, designs))
            fit = fitter.fit(runs, space, 0, state.fits[0])
            state = replace(state, fits=[fit], batches=[*state.batches, purpose])
        blank, doubts = runs.outcomes[:0], self._doubts(state.fits[0], runs)
        return replace(state, outcomes=blank, marks=blank, doubts=doubts), doubts

    def validate(self, observation: Observation) -> None:
        simulated_rows.validate(self.model, observation, self.layout(), self.options.seed)

    def update(
        self, state: SurrogateState, observation: Observation
    ) -> tuple[SurrogateState, list[Finding]]:
        before, runs, rng = state, self.runs_behind(state), self.stream("tell", state.taken)
        designs, outcomes, marks = simulated_rows.rows(self.model, observation, self.layout())
        state = replace(
            state,
            designs=np.vstack([state.designs, designs]),
            outcomes=np.vstack([state.outcomes, outcomes]),
            marks=np.vstack([state.marks, marks]),
        )
        step = f"tell {digest(state.taken, state.designs, state.outcomes, state.marks)}"
        fitter, unfitted = self._fitter(rng, step), state.by_mask()[len(state.fits) :]
        fresh = [fitter.fit(mask.applied(runs), self.model.space, 0, None) for mask, _ in unfitted]
        state = replace(state, fits=state.fits + fresh)
        earlier = self.likelihood(before)
        new = self.likelihood(state, slice(len(before.designs), None))
        belief, _ = smc.update(rng, before.belief, self.model.prior, earlier, new)
        state = replace(state, belief=belief)

        taken, findings = state.taken + 1, []
        is_due = taken <= _ALWAYS_REFITTED or taken >= _REFIT_GROWTH * state.refitted
        is_outside = simulated_rows.is_unexplored(self.model, designs, runs).any()
        if is_due or observation.parts or unfitted or is_outside:
            state = self._refit(rng, state, fitter, step, len(designs) * (taken - state.refitted))
            runs, findings = self.runs_behind(state), state.doubts
        for row in np.flatnonzero(~marks.any(axis=1))[:_MOST_EXAMINED]:
            told = designs[row], outcomes[row]
            if reason := why_implausible(rng, state.fits[0], runs, state.belief, *told):
                finding = surprising(observation.owners[row].id, observation.owners[row], reason)
                return replace(state, surprises=[*state.surprises, finding]), [*findings, finding]
        return state, findings

    def expected_utility(self, state: SurrogateState, options: Options) -> MonteCarloUtility:
        return _SurrogateUtility(self, state, options)

    def still_holds(self, state: SurrogateState, is_thorough: bool) -> bool:
        return self.runs.stored(state.batches) is not None

    def is_worth_saving(self, before: SurrogateState, after: SurrogateState) -> bool:
        return after.batches != before.batches or after.belief.points is not before.belief.points

    def layout(self) -> Layout:
        """Return the pilot's layout, or that of the first batch if all the pilot's runs failed."""
        runs = self.runs.pilot()
        if runs.layout is None:
            runs = self.runs.stored(["initial"]) or self.runs_behind(self.prepare(self.init())[0])
        return runs.layout or Layout({})

    def findings(self, state: SurrogateState, record: Sequence[Observation]) -> list[Finding]:
        found = super().findings(state, record)
        if state.surprises:  # these give their reasons, and the predictive check would repeat them
            found = [each for each in found if each.code != "surprising-outcome"]
        return found + state.doubts + state.surprises

    def crashes(self, state: SurrogateState) -> Runs:
        return (runs := self.runs_behind(state)).take(runs.crashed)

    def ensemble(self, state: SurrogateState, copies: int) -> Ensemble:
        fit = state.fits[0]
        return self.with_outliers(Ensemble(fit.members, fit.outputs)).repeated(copies)

    def predictive_data(self, state: SurrogateState) -> list[PredictiveCheckData]:
        parts = []
        for (mask, rows), fit in zip(state.by_mask(), state.fits, strict=False):
            coded = fit.encoder.encode(mask.told(state.outcomes[rows]))
            parts.append(PredictiveCheckData(fit.averaged, state.designs[rows], coded, rows))
        return parts

    def output_names(self, state: SurrogateState) -> list[str]:
        return state.fits[0].output_names(self.layout().columns)

    def runs_behind(self, state: SurrogateState) -> Runs:
        return cast(Runs, self.runs.stored(state.batches))

    def surrogate(self) -> Trained:
        """Return the one that was chosen, or by default one that suits the pilot's outcomes."""
        size = (self.runs.pilot().layout or Layout({})).size
        for chosen in self._candidates:
            if size <= chosen.most_outputs:
                return chosen
        raise SimulatorError(
            f"An outcome holds {size:,} numbers, and the limit for the {chosen.name} surrogate "
            f"is {chosen.most_outputs:,}. Reduce it to a few features with summary=."
        )

    def _doubts(self, fit: FittedSurrogate, runs: Runs) -> list[Finding]:
        misfit = fit_findings(fit.assessment)
        silence = noise.noise_findings(self.model, runs, bool(misfit))
        # No budget fits an outcome that has no noise, so the usual advice would mislead.
        is_explained = silence and not noise.shows_noise(runs)
        return crash_findings(self.model, runs) + silence + ([] if is_explained else misfit)

    def _fitter(self, rng: np.random.Generator, step: str) -> Fitter:
        return Fitter(self.surrogate(), rng, self.cache, "fits", step)

    def _near_best(self, rng: np.random.Generator, state: SurrogateState, count: int) -> Array:
        """Draw designs near those with most information per cost, under the fit so far."""
        model, options = self.model, self.options
        copies = min(model.copy_count * (options.horizon or 1), _MOST_COPIES)
        target = None if options.utility else options.target
        plain = replace(options, target=target, utility=None, predictions=None, estimator=Auto())
        utility = _SurrogateUtility(self, state, plain, is_final=False)
        dimension = model.space.size * copies
        points = latin_hypercube(rng, min(_RANKED * dimension, _MOST_RANKED), dimension)
        points = model.feasible.project(points)
        objective = Acquisition(utility).objective(rng, copies)
        values = objective(model.space.from_unit(points), 1 if model.space.size == 1 else 3)
        return allocation.near_best(rng, model.feasible, points, values.mean(axis=0), count)

    def _refit(
        self, rng: np.random.Generator, state: SurrogateState, fitter: Fitter, step: str, new: int
    ) -> SurrogateState:
        """Add runs near the posterior, mostly at the last `new` designs, until they cover it.

        A surrogate's error adds up over observations, so the whole record is then scored afresh.
        """
        model, prior, runs = self.model, self.model.prior, self.runs_behind(state)
        for stage, count in enumerate(self._budget.stages(state.taken)):
            proposal, first = smc.DefensiveProposal(rng, state.belief, prior), len(runs)
            designs = allocation.near_observed(rng, model.feasible, state.designs, new, count)
            parameters = allocation.within_support(rng, proposal, count)
            runs, purpose = self.runs.extend(runs, f"{step} {stage}", (parameters, designs))
            masked = [runs, *(mask.applied(runs) for mask, _ in state.by_mask()[1:])]
            pairs = zip(masked, state.fits, strict=True)
            fits = [fitter.fit(some, model.space, first, earlier) for some, earlier in pairs]
            state = replace(state, fits=fits, batches=[*state.batches, purpose])
            logger.info("Updating the posterior")
            record = self.likelihood(state)
            belief = smc.rebuild(rng, state.belief, prior, record)
            state = replace(state, belief=fitting.trim_outliers(rng, belief, prior, record))
            if proposal.covers(rng, state.belief):
                break
        self.runs.add_probes(step, state.belief, state.designs)
        return replace(state, refitted=state.taken + 1, doubts=self._doubts(state.fits[0], runs))


class _SurrogateUtility(MonteCarloUtility):
    backend: SurrogateBackend

    def objective(self, rng: np.random.Generator, copies: int) -> Objective:
        runs = self.backend.runs_behind(self.state)
        return fitting.avoiding_crashes(self.model, runs, super().objective(rng, copies))

    def estimate(self, rng: np.random.Generator, designs: Array) -> Estimate:
        backend, state, model = self.backend, self.state, self.model
        runs, singles = backend.runs_behind(state), designs.reshape(-1, model.space.size)
        outside = simulated_rows.is_unexplored(model, singles, runs)
        if backend.fixed_designs is None and outside.any():
            raise DesignError(
                f"The design {describe(model.space.decode(singles[outside.argmax()]))} lies "
                "outside the design space, where the surrogate has no runs. Widen the design "
                "space, or use ly.eig, which runs the simulator at any design."
            )
        found, copies = super().estimate(rng, designs), len(singles) // len(designs)
        name = backend.surrogate().name
        return with_surrogate_error(found, name, state.fits[0], copies, len(runs), state.doubts)
