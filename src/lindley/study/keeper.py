"""Changes to a study's record: each is checked, then stored, then taken in."""

from collections.abc import Callable, Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from lindley.errors import DesignError, LindleyError, OutcomeError
from lindley.model.layout import Layout
from lindley.model.model import Model
from lindley.model.outcomes import named
from lindley.model.process import MAX_LOOKS
from lindley.seeds import stream
from lindley.simulation.runner import run_once
from lindley.study import allocation, planning
from lindley.study.following import Follower
from lindley.study.goal import Goal
from lindley.study.inference import Inference
from lindley.study.log import Entry, Log
from lindley.study.options import MAX_TOGETHER, Options
from lindley.study.record import UNDER_WAY, Id, Observation
from lindley.study.store import Store

Told = tuple[Mapping[str, Any], Any, Id | None]
"""A design, its outcome, and an id or None."""


class Keeper:
    def __init__(self, model: Model, options: Options, store: Store) -> None:
        self._model, self._options, self._store = model, options, store
        self._log, self._inference = Log(), planning.inference_for(model, options, store)
        self._is_prepared = False
        self._follower = options.policy and Follower(model, options.policy)

    def read(self) -> Log:
        """With whatever other processes have added."""
        if entries := self._store.entries(self._log.length):
            self._log.extend(entries)
        if self._inference.corrections != self._log.corrections:
            self._inference = planning.inference_for(self._model, self._options, self._store)
            self._inference.corrections = self._log.corrections
        return self._log

    def inference(self) -> Inference:
        steps = self.read().steps
        self._inference.follow(steps)
        return self._inference

    def goal(self) -> Goal:
        inference, model = self.inference(), self._model
        rows = [each.design_rows(model) for each in self._log.pending.values()]
        return Goal(inference, np.concatenate([inference.told_designs[:0], *rows]))

    def suggestion(self) -> planning.Suggestion:
        """The policy's, within its horizon and with nothing under way. Otherwise a search's."""
        log = self.read()
        if self._follower and not log.pending:
            if self._options.policy and self._model.likelihood is None and not log.told:
                self._options.policy.check_suits(self._model, self._inference.layout())
            row = self._follower.next_row(list(log.told.values()))
            if row is not None:
                return planning.Suggestion(row[None], 0)
        if not self._is_prepared:
            self.prepare()
        remaining = (self._options.horizon or 0) - len(log.told) - len(log.pending)
        return planning.look_ahead(self.goal(), max(remaining, 1))

    def prepare(self) -> None:
        planning.prepare(self.goal())
        self._is_prepared = True

    def told(self, id: Id) -> Observation:
        return _known(self.read(), id, self._log.told)

    def told_layout(self) -> Layout:
        """Of one experiment's outcome as a user tells it, which is before any summary."""
        model = self._model
        if model.summary is None or self._options.surrogate is None:
            return self._inference.layout()
        rng = stream(self._options.seed, "layout")
        parameters, designs = (
            model.prior.draw(rng, 8).values,
            allocation.anywhere(rng, model.feasible, 8),
        )
        results = (
            named(run_once(model, *each, 0)) for each in zip(parameters, designs, strict=True)
        )
        shapes = [{name: np.shape(part) for name, part in each.items()} for each in results]
        return Layout(max(shapes, key=lambda each: Layout(each).size))

    def tell(self, told: Sequence[Told]) -> list[Id]:
        given = [Observation.of(self._model, 0, design, outcome) for design, outcome, _ in told]
        wanted, ids = [_checked_id(id) for _, _, id in told], list[Id]()

        def entries(log: Log) -> list[Entry]:
            ids[:] = _assigned(log, given, wanted)
            new: dict[Id, Observation] = {}
            for id, each in zip(ids, given, strict=True):
                each = Observation(id, each.designs, each.outcomes)
                known = [new[id]] if id in new else log.versions.get(id, [])
                if not any(each.repeats(earlier) for earlier in known):
                    _check_is_free(log, each, new.get(id))
                    new[id] = each
            if new:
                self._check_times([*log.steps, *new.values()])
                self._inference.vet(log.steps, Observation.together(list(new.values())))
            return [
                Entry("and" if index else "tell", each) for index, each in enumerate(new.values())
            ]

        self._commit(entries)
        self._take_in(
            f"Observation {ids[0]!r} is stored" if len(ids) == 1 else "The observations are stored"
        )
        return ids

    def start(self, design: Mapping[str, Any], id: Id | None) -> Id:
        wanted = _checked_id(id)

        def entries(log: Log) -> list[Entry]:
            new = Observation.of(
                self._model,
                log.unused_ids(1, set())[0] if wanted is None else wanted,
                design,
                UNDER_WAY,
            )
            is_live = new.id in log.pending or new.id in log.told
            if is_live and any(new.repeats(earlier) for earlier in log.versions[new.id]):
                return []
            if new.id in log.versions:
                raise DesignError(f"The id {new.id!r} has been used. Give another, or none.")
            if len(log.pending) >= MAX_TOGETHER:
                raise DesignError(
                    f"{MAX_TOGETHER} experiments are under way, which is the limit. Tell or "
                    "retract some."
                )
            self._check_times([*log.steps, new])
            return [Entry("start", new)]

        stored = self._commit(entries)
        return stored[0].observation.id if wanted is None else wanted

    def amend(self, id: Id, outcome: Any, design: Mapping[str, Any] | None) -> None:
        def entries(log: Log) -> list[Entry]:
            old = _known(log, id, log.told)
            flat = old.design_rows(self._model).ravel()
            new = Observation.of(
                self._model,
                old.id,
                self._model.decode_design(flat) if design is None else design,
                outcome,
            )
            if new.repeats(old):
                return []
            record = list((log.told | {old.id: new}).values())
            self._check_times(record)
            self._inference.vet_correction([Observation.together(record)], new)
            return [Entry("amend", new)]

        self._commit(entries)
        self._take_in("The correction is stored")

    def retract(self, id: Id) -> None:
        def entries(log: Log) -> list[Entry]:
            present = log.told | log.pending
            if _checked_id(id) in log.versions and id not in present:
                return []
            return [Entry("retract", _known(log, id, present))]

        self._commit(entries)

    def _commit(self, entries: Callable[[Log], list[Entry]]) -> list[Entry]:
        while True:  # until no other process has written in between
            new = entries(log := self.read())
            if not new or self._store.append(log.length, new):
                log.extend(new)
                return new

    def _take_in(self, stored: str) -> None:
        if self._follower:  # it needs no posterior, so a surrogate is fitted only when wanted
            return
        try:
            self.inference()
        except LindleyError as error:
            raise type(error)(f"{stored}, so do not tell it again. But: {error}") from error

    def _check_times(self, record: Sequence[Observation]) -> None:
        if name := self._model.process:
            times = [design[name] for each in record for design in each.designs]
            if len(backward := np.flatnonzero(np.diff(times) <= 0)):
                raise DesignError(
                    f"{name}={times[backward[0] + 1]:g} is not after the look at "
                    f"{times[backward[0]]:g}, and time only moves forward. Tell looks in the "
                    "order of their times."
                )
            if len(times) > MAX_LOOKS:
                raise DesignError(f"A process takes at most {MAX_LOOKS} looks. Tell fewer.")


def _assigned(log: Log, given: list[Observation], wanted: list[Id | None]) -> list[Id]:
    """An outcome told without an id belongs to any experiment under way at its design."""
    unused = iter(log.unused_ids(wanted.count(None), set(wanted)))
    waiting = {id: each for id, each in log.pending.items() if id not in wanted}
    ids = []
    for each, id in zip(given, wanted, strict=True):
        if id is None:
            id = next(
                (key for key, started in waiting.items() if started.designs == each.designs), None
            )
        ids.append(next(unused) if id is None else id)
        waiting.pop(ids[-1], None)
    return ids


def _check_is_free(log: Log, new: Observation, twin: Observation | None) -> None:
    if known := twin or log.told.get(new.id):
        raise OutcomeError(
            f"Observation {new.id!r} is already {known}, not {new}. Give another id, or amend it."
        ).about(new.id)
    if new.id in log.versions and new.id not in log.pending:
        raise OutcomeError(f"Observation {new.id!r} was retracted. Give another id.").about(new.id)


def _known(log: Log, id: Any, among: dict[Id, Observation]) -> Observation:
    if (id := _checked_id(id)) not in among:
        state = (
            "is still under way: tell its outcome" if id in log.pending else "is not in the record"
        )
        raise OutcomeError(f"Observation {id!r} {state}. The latest ids are {list(among)[-8:]}.")
    return among[id]


def _checked_id(id: Any) -> Id | None:
    if not (id is None or isinstance(id, str | Integral)):
        raise OutcomeError(f"The id is {id!r}. Give a string or a whole number, or none.")
    return int(id) if isinstance(id, Integral) else id
