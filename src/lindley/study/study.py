"""The loop of a sequential study: ask, do the experiment, tell."""

import copy
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, final

from lindley.belief.posterior import Posterior
from lindley.diagnostics.finding import Finding
from lindley.errors import OptionError, check_integer
from lindley.estimators import Estimate, Estimator
from lindley.model.model import Model
from lindley.options.options import Options
from lindley.planning import planner
from lindley.planning.planner import Plan, Suggestion
from lindley.policies.policy import Policy
from lindley.record.observation import Id, table
from lindley.record.recorder import MAX_TOGETHER, RawObservation
from lindley.record.store import Store
from lindley.report.contents import Advice
from lindley.search import Search
from lindley.simulation.process_time import ProcessEnded
from lindley.study import report_data
from lindley.study.loop import DesignLoop
from lindley.study.stopping import is_precise, positive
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
        policy: A trained `Policy`, or its file. It chooses in place of a search, up to its horizon.
        target: What to learn about: names of parameters, a function of them, or a `Prediction`.
            By default all of them; for `Competing`, "model", and "all" adds their parameters.
        utility: "information", "precision" (one over the determinant of the posterior
            covariance) or "variance" (the sum of the posterior variances, which is minimised).
        estimator: How the EIG is estimated.
        surrogate: What stands in for a likelihood. "auto" uses the model's own if it has one.
        search: How the best design is found.
        budget: The most new simulator runs in one round: an `ask` and its `tell`.
        outliers: The share of observations that may have nothing to do with the parameters.
        effort: "realtime", "standard" or "thorough". It sets sample sizes.
        executor: For simulator runs: a number of worker processes, an `Executor` or a Dask client.
        seed: For every random number. By default, that of the file, or else 0.
    """

    def __init__(
        self,
        model: Model,
        path: str | os.PathLike[str] | None = None,
        *,
        horizon: int | None = None,
        policy: Policy | str | os.PathLike[str] | None = None,
        target: Any = None,
        utility: str = "information",
        estimator: str | Estimator = "auto",
        surrogate: str | Surrogate = "auto",
        search: str | Search = "auto",
        budget: int | None = None,
        outliers: float = 0,
        effort: str = "standard",
        executor: Any = None,
        seed: int | None = None,
    ) -> None:
        options = Options.of_call(locals() | {"seed": 0 if seed is None else seed})
        self.model, store = model, Store(path)
        options = replace(options, seed=store.seed(None if seed is None else options.seed))
        self.loop = DesignLoop(model, options, store)  # for the command; not a public interface
        self._suggested: tuple[object, Suggestion] | None = None
        self._planned: tuple[Suggestion, Plan] | None = None

    def ask(self) -> dict[str, Any]:
        """Return the design to run next. It stays the same until a `tell` or a `start`."""
        return self.model.decode_design(self._suggestion().designs[0])

    def warm_up(self) -> None:
        """Compile what later rounds need, and work out the first design. No answer changes."""
        self.loop.warm_up()
        self._suggestion()

    def ask_batch(self, n: int) -> list[dict[str, Any]]:
        """Choose `n` designs together, to run before seeing any of their outcomes."""
        count = check_integer("n", n, 1, MAX_TOGETHER)
        suggestion = planner.suggest(self.loop.acquisition(), count)
        return [self.model.decode_design(row) for row in suggestion.designs]

    def plan(self) -> Plan:
        """Return the design that `ask` gives, with its expected information gain."""
        suggestion = self._suggestion()
        # Kept, because a pointwise surrogate would spend runs on it again.
        if self._planned is None or self._planned[0] is not suggestion:
            self._planned = suggestion, planner.plan(self.loop.acquisition(), suggestion)
        return copy.deepcopy(self._planned[1])

    def start(self, design: Mapping[str, Any], id: Id | None = None) -> Id:
        """Note that this experiment is under way, so that later suggestions plan around it."""
        return self.loop.start(design, id)

    def tell(self, design: Mapping[str, Any], outcome: Any, id: Id | None = None) -> Id:
        """Record what was really done, suggested or not, and what was seen.

        Entries of the outcome may be missing (None) or censored (`Below`, `Above`). Returns the
        observation's id. Telling the same id and values again changes nothing. A design outside
        its range is stored, with a `LindleyWarning`.
        """
        return self.loop.tell([(design, outcome, id)])[0]

    def tell_all(self, observations: Iterable[tuple[Any, ...]]) -> list[Id]:
        """Record many `(design, outcome)` or `(design, outcome, id)` in one round: all or none."""
        if isinstance(observations, str | os.PathLike):
            raise OptionError(
                "tell_all() takes (design, outcome) pairs, not a file. To import a sheet, run "
                "`lindley tell FOLDER --sheet FILE`."
            )
        told: list[RawObservation] = []
        for each in observations:
            if not isinstance(each, tuple | list) or len(each) not in (2, 3):
                raise OptionError(
                    f"tell_all() was given {each!r}. Give (design, outcome) pairs, with or "
                    "without an id."
                )
            told.append((each[0], each[1], each[2] if len(each) == 3 else None))
        return self.loop.tell(told)

    def amend(self, id: Id, outcome: Any, *, design: Mapping[str, Any] | None = None) -> None:
        """Correct an outcome, and its design if given. The old values stay in the log."""
        self.loop.amend(id, outcome, design)

    def retract(self, id: Id) -> None:
        """Withdraw an observation, or an experiment under way. It stays in the log."""
        self.loop.retract(id)

    def rebuild(self) -> None:
        """Drop all particles, fits and simulator runs, and work them out again from the record.

        Edits of the model are noticed without it, unless they lie outside Python and are too rare
        to show in a few runs.
        """
        self._suggested = self._planned = None
        self.loop.rebuild()

    def eig(self, design: Mapping[str, Any] | Sequence[Mapping[str, Any]]) -> Estimate:
        """Estimate as `ly.eig` does, given the posterior and the experiments under way."""
        rows = self.model.design_rows(design)
        found = planner.estimate(self.loop.acquisition(), rows)
        return found[0] if isinstance(design, Mapping) else found

    @property
    def posterior(self) -> Posterior:
        """Return the posterior given all observations so far. Later ones do not change it."""
        return self.loop.update_posterior().posterior()

    @property
    def observations(self) -> "pd.DataFrame":
        """Return a row for each observation: id, design variables, outcomes."""
        return table(self.model, list(self.loop.recorder.read().told.values()))

    @property
    def pending(self) -> "pd.DataFrame":
        """Return a row for each experiment under way: id, design variables."""
        return table(self.model, list(self.loop.recorder.read().pending.values()))

    def check(self) -> list[Finding]:
        """Return the reasons to doubt the results. The list is empty where all is well."""
        return self.loop.findings()

    def should_stop(
        self, sd: float | Mapping[str, float] | None = None, gain: float | None = None
    ) -> bool:
        """Say whether each target's sd is at most `sd`, or the best EIG per cost at most `gain`."""
        inference = self.loop.update_posterior()
        if sd is None and gain is None:
            raise OptionError("should_stop() has no rule. Give sd=, gain= or both.")
        if gain is not None and inference.options.utility:
            raise OptionError(
                "gain= is in nats, so it needs utility='information'. Stop by sd= instead."
            )
        least = None if gain is None else positive("gain", gain)
        if sd is not None and is_precise(inference, sd):
            return True
        if least is None:
            return False
        plan = self.plan()
        return bool(plan.eig.value / (plan.cost or 1) <= least)

    def summary(self) -> dict[str, Any]:
        """Return the posterior, the record with its realised gains, and the findings, for JSON.

        The keys are "observations", "pending", "findings", "position" (the length of the record's
        log), and "posterior", which gives each parameter's "mean", "std", and the "low" and "high"
        ends of its 95% interval. "probabilities", "targets" and "crashes" appear where they apply.
        """
        return report_data.summarise(self.loop, report_data.posterior_trace(self.loop))

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write one HTML file that needs no network.

        It replaces an earlier report at `path`, but not an edited one or any other file.
        """
        from lindley.report.page import check_place, write_page  # slow, and needed only here

        check_place(Path(path))
        acquisition, steps = self.loop.acquisition(), report_data.posterior_trace(self.loop)
        try:
            plan = self.plan()
            reasons = report_data.eig_profiles(acquisition, self._suggestion().designs[0])
            advice = Advice(plan.design, str(plan.eig), reasons)
        except ProcessEnded:
            advice = None
        summary = report_data.summarise(self.loop, steps)
        predicted = report_data.predictions(self.loop.inference)
        write_page(Path(path), summary, advice, steps, predicted, self.model.space.units)

    def _suggestion(self) -> Suggestion:
        self.loop.follow_edits()
        edits = self.loop.inference.backend.edits
        stamp = self.loop.recorder.read().length, edits, edits.changes
        if self._suggested is None or self._suggested[0] != stamp:
            self._suggested = stamp, self.loop.suggest()
        return self._suggested[1]
