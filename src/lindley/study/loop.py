"""The design loop behind a `Study`, which joins the record, inference and planning."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lindley.diagnostics.finding import Finding
from lindley.errors import LindleyError
from lindley.inference import allocation
from lindley.inference.driver import Inference
from lindley.inference.notices import MODEL_CHANGED
from lindley.model.model import Model
from lindley.options.options import Options
from lindley.planning import planner
from lindley.planning.acquisition import Acquisition
from lindley.planning.policy_runner import PolicyRunner
from lindley.record.observation import Id, Observation
from lindley.record.ranges import out_of_range
from lindley.record.recorder import RawObservation, Recorder, Revision
from lindley.record.store import Store
from lindley.seeds import stream
from lindley.simulation.process_time import check_times
from lindley.simulation.runner import run_once
from lindley.spaces.layout import Layout
from lindley.spaces.outcomes import named

_LAYOUT_RUNS = 8  # of which the largest outcome stands for all, as raw ones may differ in length


class DesignLoop:
    """Every change to the record is drafted, validated, stored, and only then taken in.

    A draft is refused if another process has written meanwhile, and is then made again.
    """

    def __init__(self, model: Model, options: Options, store: Store) -> None:
        self.model, self.options, self._store = model, options, store
        self.recorder, self.inference = Recorder(model, store), Inference(model, options, store)
        self._policy = options.policy and PolicyRunner(model, options.policy)
        self._is_warm = False

    def tell(self, told: Sequence[RawObservation]) -> list[Id]:
        while True:
            ids, revision = self.recorder.draft_tell(told)
            if self.commit(revision):
                stored = f"Observation {ids[0]!r} is" if len(ids) == 1 else "The observations are"
                self.take_in(revision, f"{stored} stored")
                return ids

    def start(self, design: Mapping[str, Any], id: Id | None) -> Id:
        while True:
            stored, revision = self.recorder.draft_start(design, id)
            if self.commit(revision):
                return stored

    def amend(self, id: Id, outcome: Any, design: Mapping[str, Any] | None) -> None:
        while not self.commit(revision := self.recorder.draft_amend(id, outcome, design)):
            pass
        self.take_in(revision, "The correction is stored")

    def retract(self, id: Id) -> None:
        while not self.commit(self.recorder.draft_retract(id)):
            pass

    def commit(self, revision: Revision) -> bool:
        """Validate and store a revision. Return False if it must be drafted again."""
        self.follow_edits(probes=bool(revision.added) and not self._policy)
        log, update = self.recorder.log, None
        if log.length != revision.position:
            return False
        for each in revision.started:
            self._check_times([*log.steps, each])
        if (record := self.recorder.corrected_record(revision)) is not None:
            self._check_times(record)
            new = Observation.together([*revision.amended, *revision.added])
            self.inference.validate_correction(record, new)
        elif revision.added:
            self._check_times([*log.steps, *revision.added])
            update = self.inference.validate(log, Observation.together(revision.added))
        if (is_stored := self.recorder.append(revision)) and update:
            self.inference.adopt(update)
        return is_stored

    def take_in(self, revision: Revision, stored: str) -> None:
        """Update the posterior after a commit. `stored` begins the message of any error."""
        for finding in out_of_range(self.model.space, [*revision.amended, *revision.added]):
            finding.warn()
        if self._policy:  # it needs no posterior, so a surrogate is fitted only when wanted
            return
        try:
            self.update_posterior()
        except LindleyError as error:
            raise type(error)(f"{stored}, so do not tell it again. But: {error}") from error

    def update_posterior(self) -> Inference:
        """Bring the inference up to date with the record, and return it."""
        self.follow_edits()
        self.inference.catch_up(self.recorder.read())
        return self.inference

    def follow_edits(self, probes: bool = False) -> None:
        """Begin again from the record, if the model has been edited since the study was opened."""
        if self.inference.is_outdated(probes):
            self._forget()
            self.inference.backend.notices.add(MODEL_CHANGED)

    def rebuild(self) -> None:
        self._forget()
        self.update_posterior()

    def _forget(self) -> None:
        self._store.forget()
        self.inference = Inference(self.model, self.options, self._store)

    def suggest(self) -> planner.Suggestion:
        """Follow a policy within its horizon and with nothing under way, and else search."""
        log = self.recorder.read()
        if self._policy and not log.pending:
            if self.options.policy and self.model.likelihood is None and not log.told:
                self.options.policy.check_suits(self.model, self.inference.backend.layout())
            if (row := self._policy.next_row(list(log.told.values()))) is not None:
                return planner.Suggestion(row[None], 0)
        if not self._is_warm:
            self.warm_up()
        remaining = (self.options.horizon or 0) - len(log.told) - len(log.pending)
        return planner.plan_horizon(self.acquisition(), max(remaining, 1))

    def acquisition(self) -> Acquisition:
        utility = self.update_posterior().expected_utility()
        pending = [each.design_rows(self.model) for each in self.recorder.log.pending.values()]
        return Acquisition(utility, np.concatenate(pending) if pending else None)

    def warm_up(self) -> None:
        """Compile what later rounds need, so that only the first pays for it."""
        acquisition = self.acquisition()
        self.inference.backend.warm_up(self.inference.state)
        planner.warm_up(acquisition)
        self._is_warm = True

    def findings(self) -> list[Finding]:
        inference, log = self.update_posterior(), self.recorder.log
        return out_of_range(self.model.space, log.told.values()) + inference.findings(log.steps)

    def raw_outcome_layout(self) -> Layout:
        """Return the layout of one experiment's outcome as a user tells it, before any summary."""
        model, rng = self.model, stream(self.options.seed, "layout")
        if model.summary is None or self.options.surrogate is None:
            return self.inference.backend.layout()
        parameters = model.prior.draw(rng, _LAYOUT_RUNS).values
        designs = allocation.space_filling(rng, model.feasible, _LAYOUT_RUNS)
        results = [named(run_once(model, *x, 0)) for x in zip(parameters, designs, strict=True)]
        layouts = [Layout({name: np.shape(x) for name, x in each.items()}) for each in results]
        return max(layouts, key=lambda each: each.size)

    def _check_times(self, record: Sequence[Observation]) -> None:
        if name := self.model.process:
            check_times(self.model, [design[name] for each in record for design in each.designs])
