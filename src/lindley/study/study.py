"""The loop of a sequential study: ask, do the experiment, tell."""

import copy
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import TYPE_CHECKING, Any, final

from lindley.belief.posterior import Posterior
from lindley.diagnostics.finding import Finding
from lindley.errors import LindleyError, OutcomeError
from lindley.estimators import Estimate, Estimator
from lindley.model.model import Model
from lindley.search import Search
from lindley.study import planning
from lindley.study.inference import Inference
from lindley.study.options import MAX_TOGETHER, Options, counted
from lindley.study.planning import Plan, Suggestion
from lindley.study.record import Id, Observation, table
from lindley.study.store import Store
from lindley.surrogates import Surrogate

if TYPE_CHECKING:
    import pandas as pd


@final
class Study:
    """A sequence of experiments, each chosen in the light of those before it.

    The same calls and seed give the same answers, in one process or many.

    Args:
        model: The prior, the design space, and a likelihood or a simulator.
        path: A file that keeps the study. An existing one resumes; none keeps it in memory.
        horizon: The total number of observations. Those that remain are then planned together.
        utility: "information", "precision" (one over the determinant of the posterior
            covariance) or "variance" (the sum of the posterior variances, which is minimised).
        estimator: How the EIG is estimated.
        surrogate: What stands in for a likelihood. "auto" uses the model's own if it has one.
        search: How the best design is found.
        budget: The most new simulator runs in one round: an `ask` and its `tell`.
        effort: "realtime", "standard" or "thorough". It sets sample sizes.
        seed: For every random number. By default, that of the file, or else 0.
    """

    def __init__(
        self,
        model: Model,
        path: str | os.PathLike[str] | None = None,
        *,
        horizon: int | None = None,
        utility: str = "information",
        estimator: str | Estimator = "auto",
        surrogate: str | Surrogate = "auto",
        search: str | Search = "auto",
        budget: int | None = None,
        effort: str = "standard",
        seed: int | None = None,
    ) -> None:
        options = Options.resolve(
            model,
            utility,
            estimator,
            surrogate,
            budget,
            effort,
            0 if seed is None else seed,
            search,
            horizon,
        )
        self.model = model
        self._store = Store(path)
        options = replace(options, seed=self._store.seed(None if seed is None else options.seed))
        self._inference = planning.inference_for(model, options, self._store)
        self._record: list[Observation] = []
        self._by_id: dict[Id, Observation] = {}
        self._suggested: tuple[int, Suggestion] | None = None
        self._planned: tuple[Suggestion, Plan] | None = None

    def ask(self) -> dict[str, Any]:
        """The design to run next. Asking again before a `tell` gives the same answer."""
        return self.model.decode_design(self._suggestion().designs[0])

    def ask_batch(self, n: int) -> list[dict[str, Any]]:
        """`n` designs chosen together, to run before seeing any of their outcomes."""
        count = counted("n", n, 1, MAX_TOGETHER)
        return list(map(self.model.decode_design, planning.suggest(self._current(), count).designs))

    def plan(self) -> Plan:
        """The design that `ask` gives, with its expected information gain."""
        suggestion = self._suggestion()
        # Kept, because a pointwise surrogate would spend runs on it again.
        if self._planned is None or self._planned[0] is not suggestion:
            self._planned = suggestion, planning.plan(self._inference, suggestion)
        return copy.deepcopy(self._planned[1])

    def tell(self, design: Mapping[str, Any], outcome: Any, id: Id | None = None) -> Id:
        """Record what was really done, suggested or not, and what was seen.

        Returns the observation's id. Telling the same id and values again changes nothing.
        """
        if not (id is None or isinstance(id, str | Integral)):
            raise OutcomeError(f"The id is {id!r}. Give a string or a whole number, or none.")
        id = int(id) if isinstance(id, Integral) else id
        while True:  # until no other process has told something in between
            record = self._read()
            new = Observation.of(
                self.model, self._unused_id() if id is None else id, design, outcome
            )
            if (known := self._by_id.get(new.id)) is not None:
                if known.repeats(new):
                    return known.id
                raise OutcomeError(
                    f"Observation {new.id!r} is already {known}, not {new}. Give another id."
                )
            self._inference.vet(record, new)
            if self._store.append(len(record), new):
                break
        self._remember([new])
        try:
            self._inference.follow(self._record)
        except LindleyError as error:
            raise type(error)(
                f"Observation {new.id!r} is stored, so do not tell it again. But: {error}"
            ) from error
        return new.id

    def eig(self, design: Mapping[str, Any] | Sequence[Mapping[str, Any]]) -> Estimate:
        """As `ly.eig`, under the present posterior."""
        rows = planning.design_rows(self.model, design)
        found = planning.estimate(self._current(), rows)
        return found[0] if isinstance(design, Mapping) else found

    @property
    def posterior(self) -> Posterior:
        """The parameters given all observations so far. It does not change after later ones."""
        return self._current().posterior()

    @property
    def observations(self) -> "pd.DataFrame":
        """A row for each observation: id, design variables, outcomes."""
        return table(self.model, self._read())

    def check(self) -> list[Finding]:
        """Reasons to doubt the results; empty where all is well."""
        return self._current().findings()

    def _suggestion(self) -> Suggestion:
        inference = self._current()
        if self._suggested is None or self._suggested[0] != len(self._record):
            if self._suggested is None:
                inference.prepare()
            remaining = max((inference.options.horizon or 0) - len(self._record), 1)
            self._suggested = len(self._record), planning.look_ahead(inference, remaining)
        return self._suggested[1]

    def _current(self) -> Inference:
        self._inference.follow(self._read())
        return self._inference

    def _read(self) -> list[Observation]:
        self._remember(self._store.observations(len(self._record)))
        return self._record

    def _remember(self, observations: list[Observation]) -> None:
        self._record += observations
        self._by_id |= {each.id: each for each in observations}

    def _unused_id(self) -> int:
        candidate = len(self._record) + 1
        while candidate in self._by_id:
            candidate += 1
        return candidate
