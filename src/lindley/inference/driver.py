"""The one driver of inference, which restores a state, replays the record, saves and warns."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pkgutil import resolve_name
from typing import Any, NamedTuple

from lindley.arrays import Array
from lindley.belief.posterior import Posterior
from lindley.diagnostics.finding import Finding
from lindley.inference.backend import Backend
from lindley.inference.guards import PosteriorGuard
from lindley.model.model import Model
from lindley.options.options import Options
from lindley.planning.expected_utility import ExpectedUtility
from lindley.record.log import Log
from lindley.record.observation import Observation
from lindley.record.store import Store

# One line registers a back end. The first that suits the model and the options serves a study.
BACKENDS = [
    "lindley.inference.likelihood:LikelihoodBackend",
    "lindley.inference.pointwise:PointwiseBackend",
    "lindley.inference.process:ProcessBackend",
    "lindley.inference.surrogate:SurrogateBackend",
]


class Update(NamedTuple):
    state: Any
    findings: list[Finding]


class Inference:
    """Keeps a back end's state in step with a record. The arguments are those of `Backend`."""

    def __init__(
        self,
        model: Model,
        options: Options,
        store: Store | None = None,
        fixed_designs: Array | None = None,
    ) -> None:
        kind = next(each for each in map(resolve_name, BACKENDS) if each.suits(model, options))
        self.model, self.options = model.using(options.executor), options
        self.backend: Backend[Any] = kind(self.model, options, store, fixed_designs)
        self.guard = PosteriorGuard(model)
        self.state: Any = None  # of the back end, once `catch_up` has been called
        self._corrections = 0  # of the record that the state belongs to

    def is_outdated(self, probes: bool) -> bool:
        """Say whether the model has been edited, so that the state or its runs no longer hold.

        An edit of a file or of another program changes no digest. Only running the model shows it,
        which this does briefly if it `probes`.
        """
        backend, runs, edits = self.backend, self.backend.runs, self.backend.edits
        if not any(edits.functions) or not ((has_changed := edits.has_changed()) or probes):
            return False
        with edits.running_model():
            holds = not runs or runs.still_match(has_changed)
            holds = holds and (self.state is None or backend.still_holds(self.state, has_changed))
        if holds and has_changed:
            edits.accept()
        return not holds

    def catch_up(self, log: Log) -> None:
        """Bring the state up to date, and raise if its posterior cannot be trusted."""
        self._replay(log)
        self.guard.check(self.backend, self.state)

    def validate(self, log: Log, observation: Observation) -> Update | None:
        """Raise if the observation may not join the record.

        Where that takes a whole update, it is returned, to `adopt` once the observation is stored.
        """
        self.backend.validate(observation)
        if not self.backend.uses_own_likelihood:
            return None
        self._replay(log)  # with no guard, as the new observation may be what mends the posterior
        return self._try_update(self.state, observation)

    def validate_correction(self, record: Sequence[Observation], new: Observation) -> None:
        """Raise if `record`, which holds `new` in place of earlier values, may not be stored."""
        self.backend.validate(new)
        if self.backend.uses_own_likelihood:
            self._try_update(self.backend.init(), Observation.together(record))

    def adopt(self, update: Update) -> None:
        before, self.state = self.state, update.state
        if self.backend.cache.is_kept and self.backend.is_worth_saving(before, self.state):
            self.backend.cache.save("state", str(self._corrections), self.state)
        self.backend.notices.warn(update.findings)

    def prepare(self) -> None:
        """Do the slow work that planning needs first, such as a surrogate's initial fit."""
        update = Update(*self.backend.prepare(self.state))
        if update.state is not self.state:
            self.adopt(update)

    def expected_utility(self, options: Options | None = None) -> ExpectedUtility:
        self.prepare()
        return self.backend.expected_utility(self.state, options or self.options)

    def findings(self, record: Sequence[Observation]) -> list[Finding]:
        self.prepare()
        found = self.backend.findings(self.state, record)  # which may add to the notices
        return self.backend.notices.findings + found

    def posterior(self) -> Posterior:
        belief = self.backend.reported_belief(self.state)
        draw = partial(self.backend.draw, self.state, belief)
        return Posterior(self.model, belief, draw, self.options.seed)

    def _replay(self, log: Log) -> None:
        """Take in the observations that the state lacks. A correction makes it start again."""
        if self.state is None or self._corrections != log.corrections:
            self._corrections, self.state = log.corrections, None
            self.state = self._restored(log) or self.backend.init()
        for observation in log.steps[self.state.taken :]:
            self.prepare()
            self.adopt(self._update(self.state, observation))

    def _update(self, state: Any, observation: Observation) -> Update:
        after, findings = self.backend.update(state, observation)
        return Update(replace(after, taken=state.taken + 1), findings)

    def _try_update(self, state: Any, observation: Observation) -> Update:
        update = self._update(state, observation)
        self.backend.validate_update(state, update.state, observation)
        return update

    def _restored(self, log: Log) -> Any:
        backend = self.backend
        saved = backend.cache.load("state", str(log.corrections), backend.state_type)
        if not saved or saved.taken > len(log.steps):
            return None
        if backend.still_holds(saved, True):
            return saved
        backend.cache.discard()
        return None


def under_prior(model: Model, options: Options, fixed_designs: Array | None = None) -> Inference:
    """Return the inference for a one-off question, which has no record."""
    inference = Inference(model, options, None, fixed_designs)
    inference.catch_up(Log())
    return inference
