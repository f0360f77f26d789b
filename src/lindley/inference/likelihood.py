"""Sequential Monte Carlo with the user's own likelihood (Chopin, 2002)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, final

import numpy as np

from lindley.arrays import Array
from lindley.belief import smc
from lindley.belief.aliases import has_many_aliases
from lindley.belief.data_likelihood import DataLikelihood
from lindley.belief.hidden_modes import ModeSearch
from lindley.belief.mode_loss import (
    ReferenceParticles,
    has_prior_data_conflict,
    restart_if_mode_lost,
)
from lindley.belief.particles import Belief
from lindley.belief.refinement import refine
from lindley.belief.tempering import TemperingFailed
from lindley.diagnostics.finding import Finding
from lindley.diagnostics.predictive_checks import PredictiveCheckData
from lindley.digests import digest
from lindley.errors import OutcomeError
from lindley.experiments.experiment import Experiment
from lindley.experiments.process import AutoregressiveExperiment, History
from lindley.inference import guards, surprise
from lindley.inference.backend import State
from lindley.inference.smc_backend import SMCBackend
from lindley.inference.surprise import Verdict
from lindley.model.model import Model
from lindley.options.options import Options
from lindley.planning.expected_utility import Ensemble
from lindley.record.observation import Observation
from lindley.spaces.outcomes import ObservationStatus

_PARTICLES = 8192
_COSTLY = 16  # times the usual cost of a score, from which a quarter of the particles must do
_REPLAYED, _PROBED = 2048, 16  # particles scored again when a study opens, and before an update
_BATCH = 16  # rows of a long list that are taken in at once, at the least
_MOST_SEARCHED = 2**21  # random draws in one search, which find a needle with a mass of 2e-6
_RESTART_GROWTH = 1.02  # of the record between restarts, as a wrong model calls for one every time
_MOST_SCANNED = 2**26  # scores of single rows in a scan for aliases
_SAMPLED = 128  # rows of a long record, which show as well as all whether its likelihood oscillates
_UNUSUAL = 2  # nats below the record's mean evidence; in real time only such rows are examined
_RECOVERED = 1.0  # nats of evidence that a restart must gain to be more than the particles' noise


class _Rows(NamedTuple):
    """The record as arrays, with a row for each single experiment."""

    designs: Array  # under a process, each is followed by its history
    outcomes: Array
    marks: Array
    floors: Array  # each row's log likelihood as an outlier

    def take(self, index: Array | slice) -> "_Rows":
        return _Rows(*(field[index] for field in self))


@dataclass(frozen=True)
class LikelihoodState(State):
    rows: _Rows
    reference: ReferenceParticles
    cusum: float = 0  # see `surprise.py`
    crowded_row: int = -1  # the latest that only more needles than a belief can hold explain
    was_surprised: bool = False  # only the first unexplained outcome is warned of
    recovery: Finding | None = None  # about the latest mode that was lost and found again


@final
class LikelihoodBackend(SMCBackend[LikelihoodState]):
    state_type, uses_own_likelihood = LikelihoodState, True
    _reported: tuple[LikelihoodState, Belief] | None = None

    @staticmethod
    def suits(model: Model, options: Options) -> bool:
        return options.surrogate is None

    @property
    def experiment(self) -> Experiment:
        assert self.model.likelihood  # a model without one always has a surrogate
        return self.model.likelihood

    def init(self) -> LikelihoodState:
        count = _PARTICLES // 4 if self.experiment.capabilities().cost > _COSTLY else _PARTICLES
        effort = self.options.effort
        reserve = 0 if self.is_one_off else effort.smc.reserve  # which serves later observations
        belief = self.prior_belief(count * effort.work, reserve)
        rows, designs = self._blank_rows(0), np.empty((0, self.model.space.size))
        return LikelihoodState(belief, designs, 0, rows, ReferenceParticles.of(belief))

    def update(
        self, state: LikelihoodState, observation: Observation
    ) -> tuple[LikelihoodState, list[Finding]]:
        before, rows = state, self._appended(state.rows, observation)
        owners, first = observation.owners, len(before.designs)
        done, largest = first, len(rows.designs)
        while done < len(rows.designs):
            # Moves score all rows so far, so a long list goes in batches that grow with the record.
            stop = min(done + min(max(_BATCH, done // 2), largest), len(rows.designs))
            try:
                state = self._smc_step(state, rows.take(slice(stop)), owners[stop - 1 - first])
                done = stop
            except TemperingFailed:
                if owners[done - first] is owners[stop - 1 - first]:
                    raise _impossible(owners[done - first]) from None
                largest = (stop - done) // 2
        return self._search_for_hidden_modes(before, state, owners)

    def validate_update(
        self, before: LikelihoodState, after: LikelihoodState, observation: Observation
    ) -> None:
        if (row := after.crowded_row - len(before.designs)) >= 0:
            raise surprise.crowded(observation.owners[row])
        guards.validate(
            self.model, before.belief, after.belief, *after.rows[:3], len(before.designs)
        )

    def still_holds(self, state: LikelihoodState, is_thorough: bool) -> bool:
        """Score some particles again, since a fingerprint cannot see into a callback."""
        chosen = np.flatnonzero(np.isfinite(state.belief.log_weights))
        count = _REPLAYED if is_thorough else _PROBED
        chosen = chosen[:: -(-len(chosen) // count)]
        then = state.belief.points.take(chosen)
        now = self.model.prior.at(then.coordinates)
        scores = self.likelihood(state)(now.values, count), state.belief.log_likelihood[chosen]
        pairs = [*zip(now, then, strict=True), scores]
        return all(np.allclose(a, b, rtol=1e-12, atol=1e-6) for a, b in pairs)

    def is_worth_saving(self, before: LikelihoodState, after: LikelihoodState) -> bool:
        """Reweighting by a single observation is quicker to replay than to store."""
        effort = self.options.effort
        return (
            len(after.designs) - len(before.designs) > self.model.copy_count
            or after.taken % effort.save_every == 0
            or (
                effort.saves_every_move
                and (after.taken == 1 or _moved(before.belief, after.belief))
            )
        )

    def warm_up(self, state: LikelihoodState) -> None:
        blank, space = self._blank_rows(1), self.model.space
        middle = self.model.feasible.project(np.full((1, space.size), 0.5))
        blank.designs[:, : space.size] = space.from_unit(middle)
        record = self._likelihood(blank)
        record(state.belief.points.values[:1])
        surprise.shortfalls(self.stream("prepare"), self.experiment, state.belief, record)

    def findings(self, state: LikelihoodState, record: Sequence[Observation]) -> list[Finding]:
        return super().findings(state, record) + ([state.recovery] if state.recovery else [])

    def reported_belief(self, state: LikelihoodState) -> Belief:
        """Refine the belief on a stream of its own, so that looking changes no later answer."""
        if self._reported is None or self._reported[0] is not state:
            self._reported = state, self._refined(state)
        return self._reported[1]

    def planning_belief(self, state: LikelihoodState) -> Belief:
        return self.reported_belief(state) if state.reference.is_crowded else state.belief

    def likelihood(self, state: LikelihoodState, rows: slice = slice(None)) -> DataLikelihood:
        return self._likelihood(state.rows.take(rows))

    def likelihood_of(self, record: Sequence[Observation]) -> DataLikelihood:
        """Return the likelihood of a whole record, which need not have been taken in."""
        return self._likelihood(self._appended(self._blank_rows(0), Observation.together(record)))

    def ensemble(self, state: LikelihoodState, copies: int) -> Ensemble:
        model, outputs = self.model, self.model.outcomes.size
        if not model.process:
            return self.with_outliers(Ensemble([self.experiment], outputs)).repeated(copies)
        times = state.designs[:, model.time_column]
        history = History(model.outcomes).pack(times, state.rows.outcomes)
        ahead = AutoregressiveExperiment(self.experiment, history, copies, model.time_column)
        return Ensemble([ahead], outputs * copies)

    def predictive_data(self, state: LikelihoodState) -> list[PredictiveCheckData]:
        designs, outcomes, marks, _ = state.rows
        whole, rest = np.flatnonzero(~marks.any(axis=1)), np.flatnonzero(marks.any(axis=1))
        marked = np.hstack([outcomes, marks])[rest]
        return [
            PredictiveCheckData(self.experiment, designs[whole], outcomes[whole], whole),
            PredictiveCheckData(self.experiment, designs[rest], marked, rest),
        ]

    def _smc_step(self, state: LikelihoodState, rows: _Rows, last: Observation) -> LikelihoodState:
        """Go from the belief given `state.rows` to that given `rows`, which begin with those."""
        prior, effort, before = self.model.prior, self.options.effort, state.belief
        done, reference = len(state.designs), state.reference
        state = replace(state, rows=rows, designs=rows.designs[:, : self.model.space.size])
        new, belief = self._likelihood(rows.take(slice(done, None))), None
        # A whole batch nearly always needs a move, and `smc.update` would score it once more.
        if prior.model_probs is None and len(rows.designs) - done < _BATCH:
            belief = before.reweighted(new(before.points.values), effort.smc.min_ess_share)
        if belief and len(rows.designs) - reference.scored < effort.reference_every:
            return replace(state, belief=belief)

        rng, info = self.stream("tell", state.taken, done), smc.SMCInfo()
        if belief is None:
            earlier = self._likelihood(rows.take(slice(done)))
            belief, info = smc.update(rng, before, prior, earlier, new, effort.smc)
        reference = reference.scoring(self._likelihood(rows.take(slice(reference.scored, None))))
        moved = _moved(before, belief)
        is_doubtful = moved and done > 0 and has_prior_data_conflict(before, belief, new)
        evidence, record = belief.log_evidence - info.recovered, self._likelihood(rows)
        reference, belief = restart_if_mode_lost(
            rng, reference, belief, prior, record, is_doubtful, effort.smc.careful()
        )
        if moved and effort.checks_every_update and not reference.is_crowded:
            some = rows.take(slice(None, None, -1 - len(rows.designs) // _SAMPLED))
            own = self.stream("crowding", state.taken, done)
            is_crowded = has_many_aliases(own, belief, prior, self._likelihood(some))
            reference = reference._replace(is_crowded=is_crowded)
        reference = reference.joined(rng, belief) if moved else reference
        return _recovered(replace(state, reference=reference), belief, evidence, last)

    def _search_for_hidden_modes(
        self, before: LikelihoodState, state: LikelihoodState, owners: list[Observation]
    ) -> tuple[LikelihoodState, list[Finding]]:
        """Look in the prior's tail as the record grows, and for needles after a surprise."""
        effort, first, count = self.options.effort, len(before.designs), len(state.designs)
        growth = math.log(effort.tail_growth)
        has_grown = math.log1p(first) // growth < math.log1p(count) // growth
        usual = before.belief.log_evidence * count / max(first, 1) - _UNUSUAL
        is_unusual = before.cusum > 0 or state.belief.log_evidence < usual
        if not (effort.checks_every_update or has_grown or is_unusual):
            return state, []
        rng = self.stream("hidden modes", state.taken)
        search = ModeSearch(rng, self.model.prior, self.likelihood(state), effort.smc.careful())
        if has_grown:
            found = search.search_tail(state.belief)
            state = _recovered(state, found, state.belief.log_evidence, owners[-1])

        shortfalls = self._shortfalls(rng, state.belief, state.rows.take(slice(first, None)))
        cusum, highest = surprise.cumulative_sum(before.cusum, shortfalls)
        if highest <= surprise.ALARM:
            return replace(state, cusum=cusum), []
        worst = len(shortfalls) - 1 - int(shortfalls[::-1].argmax())
        (unexplained,) = self.likelihood(state, slice(first + worst, first + worst + 1)).parts()
        most_draws = _MOST_SEARCHED * effort.work / self.experiment.capabilities().cost
        belief, verdict = surprise.search_for_needles(
            search, state.belief, unexplained, highest, most_draws
        )
        # After a lesser search in vain the sum stays, so that more surprise prompts a fuller one.
        state = replace(state, belief=belief, cusum=cusum if verdict == Verdict.MILD else 0)
        if verdict == Verdict.CROWDED:
            return replace(state, crowded_row=first + worst), [surprise.unexplained(owners[worst])]
        if verdict != Verdict.UNEXPLAINED:
            return state, []
        if count > _RESTART_GROWTH * state.reference.restarted:
            state = replace(state, reference=state.reference._replace(restarted=count))
            found = search.search_from_prior(belief)
            state = _recovered(state, found, belief.log_evidence, owners[worst])
        if state.was_surprised or self.options.outliers:  # which themselves explain a lone surprise
            return state, []
        return replace(state, was_surprised=True), [surprise.unexplained(owners[worst])]

    def _shortfalls(self, rng: np.random.Generator, belief: Belief, rows: _Rows) -> Array:
        found, parts = np.empty(len(rows.designs)), self._likelihood(rows).parts()
        # The likelihood holds the rows without marks first.
        found[np.argsort(rows.marks.any(axis=1), kind="stable")] = np.concatenate(
            [surprise.shortfalls(rng, self.experiment, belief, part) for part in parts]
        )
        return found

    def _refined(self, state: LikelihoodState) -> Belief:
        """Refinement can take longer than the update, so each command must not repeat it."""
        stamp = digest(state.belief.log_weights, *state.rows) if self.cache.is_kept else ""
        if (saved := self.cache.load("posterior", stamp, tuple[Belief | None])) is not None:
            return saved[0] or state.belief
        rng, config = self.stream("refine", state.taken), self.options.effort.smc.careful()
        search = ModeSearch(rng, self.model.prior, self.likelihood(state), config)
        belief = search.search_tail(state.belief) if len(state.designs) else state.belief
        scores = max(len(state.designs), _BATCH) * self.experiment.capabilities().cost
        belief = refine(search, belief, int(_MOST_SCANNED / scores))
        self.cache.save("posterior", stamp, (None if belief is state.belief else belief,))
        return belief

    def _likelihood(self, rows: _Rows) -> DataLikelihood:
        whole, rest, has_outliers = rows, None, self.options.outliers
        if rows.marks.any():
            is_marked = np.asarray(rows.marks.any(axis=1))
            whole, marked = rows.take(~is_marked), rows.take(is_marked)
            told = np.hstack([marked.outcomes, marked.marks])
            floors = marked.floors if has_outliers else None
            rest = DataLikelihood(self.experiment, marked.designs, told, floors)
        floors = whole.floors if has_outliers else None
        return DataLikelihood(self.experiment, whole.designs, whole.outcomes, floors, rest)

    def _blank_rows(self, count: int) -> _Rows:
        model = self.model
        width = model.space.size + (History(model.outcomes).size if model.process else 0)
        outcomes = np.zeros((count, model.outcomes.size))
        return _Rows(np.zeros((count, width)), outcomes, outcomes, np.zeros(count))

    def _appended(self, earlier: _Rows, observation: Observation) -> _Rows:
        model = self.model
        designs = observation.design_rows(model)
        outcomes, marks = observation.outcome_rows(model.outcomes)
        if not (finite := np.isfinite(outcomes).all(axis=1)).all():
            raise OutcomeError(
                f"The outcome {observation.owners[finite.argmin()]} is not finite, and a "
                "likelihood gives only numbers. Tell None for a missing one, or model failure as "
                "0 or 1."
            ).about(observation.owners[finite.argmin()].id)
        for pattern in np.unique(marks[marks.any(axis=1)], axis=0) if marks.any() else ():
            self.experiment.check_marks(pattern)
        if model.process:
            check_exact_past(marks)
            times = np.append(earlier.designs[:, model.time_column], designs[:, model.time_column])
            seen, pack = np.vstack([earlier.outcomes, outcomes]), History(model.outcomes).pack
            pasts = [pack(times[:n], seen[:n]) for n in range(len(earlier.designs), len(times))]
            designs = np.hstack([designs, pasts])
        floors = self.outlier_floors(self.experiment, designs, marks)
        new = designs, outcomes, marks, np.zeros(len(designs)) if floors is None else floors
        return _Rows(*map(np.concatenate, zip(earlier, new, strict=True)))


def _moved(before: Belief, after: Belief) -> bool:
    return not np.array_equal(after.points.log_prior, before.points.log_prior)


def _recovered(
    state: LikelihoodState, belief: Belief, evidence: float, observation: Observation
) -> LikelihoodState:
    """Put `belief` in the state, with a finding if it has clearly more than that `evidence`."""
    if belief.log_evidence <= evidence + _RECOVERED:
        return replace(state, belief=belief)
    finding = Finding(
        "mode-recovered",
        f"At observation {observation.id!r} the particles had missed a mode of the posterior, and "
        f"a restart found it, with {belief.log_evidence - evidence:.1f} nats more evidence. The "
        "posterior now holds that mode, but earlier designs may have been chosen without it. Check "
        "that the prior covers the values found, and compare with effort='thorough'.",
    )
    return replace(state, belief=belief, recovery=finding)


def check_exact_past(marks: Array) -> None:
    if (marks != ObservationStatus.EXACT).any():
        raise OutcomeError(
            "With process=, later looks are conditioned on this one, so it cannot be partial or "
            "censored. Tell every number; where there is a detection limit, put it in the model "
            "and tell the limit."
        )


def _impossible(observation: Observation) -> OutcomeError:
    return OutcomeError(
        f"The outcome {observation} is impossible under the likelihood, or as good as impossible, "
        "given the prior and the earlier observations. Check its value and units, and that the "
        "design can give it; past a Censored limit, tell the limit. If it is right, widen the "
        "prior or allow for more noise."
    ).about(observation.id)
