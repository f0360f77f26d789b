"""Inference with a pointwise surrogate, as in Kleinegesse, Drovandi and Gutmann (2021).

The particles stay where they are, and each outcome multiplies their weights by a likelihood or a
ratio that is fitted at each of them.
"""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import cast, final

import numpy as np

from lindley import archive
from lindley.arrays import Array, log_sum_exp
from lindley.belief.data_likelihood import DataLikelihood
from lindley.belief.particles import Belief, effective_size, kernel_resample
from lindley.diagnostics.finding import Finding
from lindley.diagnostics.simulator import surprising, why_beyond_runs
from lindley.digests import digest
from lindley.errors import OptionError, OutcomeError, SimulatorError, StoreError
from lindley.estimators import Estimate
from lindley.estimators.pointwise import pointwise_utility
from lindley.inference import allocation, simulated_rows
from lindley.inference.backend import Backend, State
from lindley.inference.run_cache import RunCache
from lindley.model.model import Model
from lindley.options.options import Options
from lindley.planning.expected_utility import ExpectedUtility
from lindley.record.observation import Observation
from lindley.record.store import Store
from lindley.search.protocol import Objective
from lindley.simulation.runner import PILOT, describe_inputs, run
from lindley.simulation.runs import Runs
from lindley.simulation.source import source_of
from lindley.spaces.layout import Layout
from lindley.surrogates.pointwise import MAX_NUMBERS, Linear, Pointwise, Sample, Table

logger = logging.getLogger("lindley")

_FRESH = 4  # runs at each particle that are kept out of the fit, to score it on
_GROUPS = 16  # of particles, whose spread gives the standard error
_FEW_PARTICLES = 10  # that are effective, below which not even a mean and a spread are known
_OVERHEAD = PILOT + allocation.OVERHEAD
_TOLD, _PLANNED = "pointwise told", "pointwise planned"  # prefixes of the stored outcomes' names
_MOST_STORED = 2**24  # numbers for one design, which is 128 MB where SQLite allows a thousand


@dataclass(frozen=True)
class PointwiseState(State):
    """Its belief is as last weighted. Any resampling waits until that is next used."""

    doubts: list[Finding]


@final
class PointwiseBackend(Backend[PointwiseState]):
    state_type = PointwiseState
    runs: RunCache

    def __init__(
        self, model: Model, options: Options, store: Store | None, fixed_designs: Array | None
    ) -> None:
        super().__init__(model, options, store, fixed_designs)
        self.surrogate = surrogate = cast(Pointwise, options.surrogate)
        self._store = store if store and store.path else None
        # The runs that it takes to score one single experiment.
        self.cost = surrogate.particles * (surrogate.simulations + _FRESH) + surrogate.simulations

    @staticmethod
    def suits(model: Model, options: Options) -> bool:
        return isinstance(options.surrogate, Pointwise)

    def init(self) -> PointwiseState:
        designs = np.empty((0, self.model.space.size))
        return PointwiseState(self.prior_belief(self.surrogate.particles), designs, 0, [])

    def validate(self, observation: Observation) -> None:
        self.check_budget(len(observation.designs))
        simulated_rows.validate(self.model, observation, self.layout(), self.options.seed)
        if simulated_rows.rows(self.model, observation, self.layout())[2].any():
            raise OutcomeError(
                f"The {self.surrogate.name} surrogate cannot take a partial or censored outcome "
                f"such as {observation}. Use surrogate='neural'."
            )

    def update(
        self, state: PointwiseState, observation: Observation
    ) -> tuple[PointwiseState, list[Finding]]:
        rng, findings = self.stream("tell", state.taken), []
        designs, outcomes, _ = simulated_rows.rows(self.model, observation, self.layout())
        for design, outcome, owner in zip(designs, outcomes, observation.owners, strict=True):
            belief = self.resample_if_degenerate(state)
            marginal = belief.sample_values(rng, self.surrogate.simulations)
            seed = int(rng.integers(2**63))
            table, _, sample = self.fit(_TOLD, seed, belief.points.values, marginal, design)
            told = DataLikelihood(table.scorer, np.zeros((1, 0)), table.encode(outcome[None]))
            scores = told(table.rows)
            if table.log_ratios:
                # So many runs cannot show a larger ratio: it is a polynomial's extrapolation.
                scores = np.minimum(scores, np.log(self.surrogate.simulations))
            if np.isnan(outcome[0]) and not np.isnan(sample.own).any():
                scores = np.zeros_like(scores)  # a failure that no run shows favours no particle
            log_weights = belief.log_weights + scores
            belief = replace(belief, log_weights=log_weights - log_sum_exp(log_weights))
            state = replace(state, belief=belief, designs=np.vstack([state.designs, design]))
            findings += _findings(owner, belief, sample, outcome)
        self.runs.add_probes(digest(state.designs, outcomes), state.belief, state.designs)
        return replace(state, doubts=state.doubts + findings), findings

    def expected_utility(self, state: PointwiseState, options: Options) -> ExpectedUtility:
        return _PointwiseUtility(self, state, options)

    def settings(self) -> tuple[object, ...]:
        pilot = self.runs.pilot().outcomes
        identity = self.surrogate.identity(Sample(pilot[None], pilot, self.layout()))
        return type(self), identity, source_of(type(self.surrogate)).code

    def layout(self) -> Layout:
        if (layout := self.runs.pilot().layout) is None:
            raise SimulatorError(
                f"The simulator's first {PILOT} runs all gave NaN. Correct it, or use "
                "surrogate='neural', which copes with frequent failures."
            )
        return layout

    def findings(self, state: PointwiseState, record: Sequence[Observation]) -> list[Finding]:
        return state.doubts

    def resample_if_degenerate(self, state: PointwiseState) -> Belief:
        """Draw new, equally weighted particles if too few of the present ones carry the weight."""
        belief = state.belief
        if effective_size(belief.log_weights) >= self.surrogate.threshold * len(belief):
            return belief
        return kernel_resample(self.stream("redraw", len(state.designs)), belief, self.model.prior)

    def fit(
        self, purpose: str, seed: int, particles: Array, marginal: Array, design: Array
    ) -> tuple[Table, Array, Sample]:
        """Run the simulator at a design. Return the fit, some fresh runs, and those fitted."""
        layout, count = self.layout(), self.surrogate.simulations
        singles = design.reshape(-1, self.model.space.size)
        if (numbers := len(singles) * self.cost * layout.size) > MAX_NUMBERS:
            raise OptionError(
                f"One design would take {numbers:,} simulated numbers, and the limit is "
                f"{MAX_NUMBERS:,}. Use fewer particles or simulations, or give a summary=."
            )
        self.runs.check_noise()
        own, pooled = self._outcomes(purpose, seed, particles, marginal, singles)
        sample = Sample(own[:, :count], pooled, layout, len(singles))
        if np.isnan(sample.own).all():  # an experiment that always fails teaches nothing
            flat = Table(Linear(), np.zeros((len(own), 1)), lambda y: np.ones((len(y), 1)))
            return flat, own[:, count:], sample
        return self.surrogate.fit(sample), own[:, count:], sample

    def check_budget(self, evaluations: int) -> None:
        needed = evaluations * self.cost + _OVERHEAD
        if self.options.budget is not None and needed > self.options.budget:
            raise OptionError(
                f"This needs {needed:,} runs of the simulator, and the budget is "
                f"{self.options.budget:,}. Raise it, or use fewer particles and simulations."
            )

    def _outcomes(
        self, purpose: str, seed: int, particles: Array, marginal: Array, designs: Array
    ) -> tuple[Array, Array]:
        """Return the outcomes at each particle and from the marginal, and run those not stored.

        They are stored under their inputs and the run cache's generation, so they last as long as
        its runs do. They are too many to be held in memory as those are.
        """
        count = self.surrogate.simulations + _FRESH
        own_name = f"{purpose} {digest(self.runs.verify(), seed, particles, count, designs)}"
        pooled_name = f"{own_name} {digest(marginal)}"
        own, pooled = self._load(own_name), self._load(pooled_name)
        if own is not None and pooled is not None:
            return own, pooled
        # Other weights change only the marginal, whose runs need one particle's beside them.
        wanted = particles if own is None else particles[:1]
        new, pooled = self._simulate(seed, wanted, marginal, designs)
        if self._store and new.size <= _MOST_STORED:
            with suppress(StoreError):  # as on a full disk: they are still worth using
                if purpose == _TOLD:  # no later round plans under the belief that came before
                    self._store.forget(_PLANNED)
                if own is None:
                    self._store.cache(own_name, archive.dumps(new))
                self._store.cache(pooled_name, archive.dumps(pooled))
        return new if own is None else own, pooled

    def _simulate(
        self, seed: int, particles: Array, marginal: Array, designs: Array
    ) -> tuple[Array, Array]:
        """Make many runs at each particle, and one at each draw from the marginal.

        The outcomes at each of `designs` stand end to end.
        """
        model, layout, count = self.model, self.layout(), self.surrogate.simulations + _FRESH
        parameters, columns = np.vstack([marginal, np.repeat(particles, count, axis=0)]), []
        logger.info("Running the simulator %s times", f"{len(designs) * len(parameters):,}")
        # The first call is the same whether or not the other particles' runs are stored, and so are
        # the draws that a vectorised simulator makes in it.
        first, rest = np.split(parameters, [len(marginal) + count])
        for index, design in enumerate(designs):
            runs = run(model, first, np.tile(design, (len(first), 1)), seed + index)
            if len(rest):
                runs = run(model, rest, np.tile(design, (len(rest), 1)), seed + index, runs)
            if runs.layout is None:
                columns.append(np.full((len(runs), layout.size), np.nan))
            elif runs.layout == layout:
                columns.append(runs.outcomes[_impute_crashed(model, runs, len(marginal), count)])
            else:
                raise SimulatorError(
                    f"At {describe_inputs(model, runs, 0)} the simulator gives outcomes of "
                    "another shape. Return the same names and shapes for every design, or give a "
                    "summary=."
                )
        if len(designs) > 1 and any(np.isnan(each).any() for each in columns):
            raise OptionError(
                "Some runs fail, and this surrogate cannot plan several experiments together when "
                "each may fail alone. Plan one at a time, or use surrogate='neural'."
            )
        pooled, own = np.split(np.hstack(columns), [len(marginal)])
        return own.reshape(len(particles), count, -1), pooled

    def _load(self, name: str) -> Array | None:
        if self._store and (data := self._store.cached(name)):
            with suppress(*archive.UNREADABLE):
                return archive.loads(data, np.ndarray)
        return None


class _PointwiseUtility(ExpectedUtility):
    spends_runs = True

    def __init__(self, backend: PointwiseBackend, state: PointwiseState, options: Options) -> None:
        super().__init__(backend.model, options, state.designs)
        self._backend, self._state = backend, state

    def estimate(self, rng: np.random.Generator, designs: Array) -> Estimate:
        evaluations, name = designs.size // self.model.space.size, self._backend.surrogate.name
        self._backend.check_budget(evaluations)
        values, _, details = self._evaluate(rng, designs, _GROUPS)
        value, stderr = values.mean(axis=0), values.std(axis=0, ddof=1) / np.sqrt(_GROUPS)
        runs = evaluations * self._backend.cost
        notes = (f"The error leaves out that of the {name} surrogate itself.",)
        utility = self.options.utility.name if self.options.utility else "information"
        return Estimate(value, stderr, None, None, name, runs, notes, utility, details)

    def objective(self, rng: np.random.Generator, copies: int) -> Objective:
        # One seed for every call: the same particles and random numbers make a smoother surface.
        seed = int(rng.integers(2**63))
        return lambda designs, count: self._evaluate(np.random.default_rng(seed), designs, count)[1]

    def evaluation_limit(self, copies: int) -> int | None:
        if self.options.budget is None:
            return None
        # Some is kept to rank and estimate the chosen designs, and for the `tell` that follows.
        kept = 2 * self.model.copy_count + (copies if copies > self.model.copy_count else 0)
        spare = self.options.budget - _OVERHEAD - kept * self._backend.cost
        return max(spare // (copies * self._backend.cost), 0)

    def _evaluate(
        self, rng: np.random.Generator, designs: Array, groups: int
    ) -> tuple[Array, Array, list[dict[str, object]]]:
        """Return values and merits (groups, designs), each from some particles, and details."""
        belief = self._backend.resample_if_degenerate(self._state)
        particles = belief.sample_values(rng, len(belief))
        marginal = belief.sample_values(rng, self._backend.surrogate.simulations)
        seed, figures, details = int(rng.integers(2**63)), [], []
        for design in designs:
            table, fresh, _ = self._backend.fit(_PLANNED, seed, particles, marginal, design)
            both = np.array(pointwise_utility(table, particles, fresh, self.options.utility))
            parts = np.array_split(both, min(groups, len(particles)), axis=1)
            figures.append([part.mean(axis=1) for part in parts])
            details.append(dict(table.details))
        values, merits = np.transpose(figures, (2, 1, 0))
        return values, merits, details


def _findings(owner: Observation, belief: Belief, sample: Sample, outcome: Array) -> list[Finding]:
    reason = why_beyond_runs(sample.own.reshape(-1, len(outcome)), outcome)
    findings = [surprising(owner.id, owner, reason)] if reason else []
    if (size := effective_size(belief.log_weights)) < _FEW_PARTICLES:
        message = (
            f"After observation {owner.id!r} the posterior rests on about {size:.0f} of "
            f"{len(belief):,} particles, so it is unreliable. Give the surrogate more particles, "
            "or use surrogate='neural'."
        )
        findings.append(Finding("few-particles", message))
    return findings


def _impute_crashed(model: Model, runs: Runs, others: int, count: int) -> Array:
    """Index the runs, with a finished one at the same particle in place of each that crashed."""
    sources, crashed = np.arange(len(runs)), runs.crashed
    if not crashed.any():
        return sources
    example = runs.errors[crashed][0]
    logger.warning("%d runs are left out after errors such as %s", crashed.sum(), example)
    marginal, all_crashed = np.flatnonzero(~crashed[:others]), []
    for group in np.split(sources, range(others, len(runs), count)):
        lost = crashed[group]
        if lost.all():
            all_crashed.append(group[0])
        # A particle with no runs of its own gets the marginal's, and so keeps about its weight.
        group[lost] = np.resize(marginal if lost.all() else group[~lost], lost.sum())
    if all_crashed:
        message = (
            f"every run crashed at {len(all_crashed)} particles, so nothing is learnt about them. "
            f"One was {runs.errors[all_crashed[0]]}, at "
            f"{describe_inputs(model, runs, all_crashed[0])}. Correct the simulator, or narrow "
            "the prior."
        )
        Finding("crashes-depend-on-parameters", message).warn()
    return sources
