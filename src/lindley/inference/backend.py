"""What an inference back end must offer to the driver."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from lindley.arrays import Array
from lindley.belief.data_likelihood import DataLikelihood
from lindley.belief.particles import Belief
from lindley.diagnostics.finding import Finding
from lindley.diagnostics.predictive_checks import PredictiveCheckData
from lindley.inference.cache import Cache, Fingerprint
from lindley.inference.edits import EditWatch
from lindley.inference.notices import Notices
from lindley.inference.run_cache import RunCache
from lindley.model.model import Model
from lindley.options.options import Options
from lindley.planning.expected_utility import ExpectedUtility
from lindley.priors.prior import Points
from lindley.record.observation import Observation
from lindley.record.store import Store
from lindley.seeds import stream
from lindley.simulation.runs import Runs
from lindley.spaces.layout import Layout


@dataclass(frozen=True)
class State:
    """What is known after some observations. A back end may add fields in a subclass.

    States are stored by `archive.py`, so fields hold arrays, numbers, strings, lists, and
    dataclasses or named tuples of those.
    """

    belief: Belief
    designs: Array  # a row for each single experiment taken in
    taken: int  # the steps of the record taken in, which the driver counts


S = TypeVar("S", bound=State)


class Backend(ABC, Generic[S]):
    """One way to compute posteriors. The driver holds its state, stores it and replays the record.

    Every method draws its random numbers from `self.stream`, addressed by the state's place in
    the record. A state is then the same however the observations were spread over processes, and
    whatever was asked in between.

    Args:
        store: The study's store, or None for a one-off question.
        fixed_designs: The designs of a one-off question, at which all runs should be spent.
    """

    state_type: type[S]

    uses_own_likelihood = False
    """Whether `likelihood` is the user's own. An update is then tried before the observation is
    stored, so that an impossible one is refused. A simulator's update is too slow to risk that."""

    runs: RunCache | None = None
    """The runs behind its states, if the study has a surrogate."""

    def __init__(
        self, model: Model, options: Options, store: Store | None, fixed_designs: Array | None
    ) -> None:
        self.model, self.options, self.fixed_designs = model, options, fixed_designs
        self.is_one_off, self.notices = store is None, Notices()
        self.cache = Cache(store, self.fingerprint, self.notices)
        self.edits = EditWatch(model if store else None, bool(options.surrogate))
        if options.surrogate:
            arguments = options.seed, store, fixed_designs, self.notices, self.edits
            self.runs = RunCache(model, *arguments)

    @staticmethod
    @abstractmethod
    def suits(model: Model, options: Options) -> bool:
        """Say whether this back end should serve a study."""

    @abstractmethod
    def init(self) -> S:
        """Return the state before any observation. It must be quick, and make no runs."""

    def prepare(self, state: S) -> tuple[S, list[Finding]]:
        """Do any slow work that must precede planning and updates, or return `state` itself."""
        return state, []

    @abstractmethod
    def update(self, state: S, observation: Observation) -> tuple[S, list[Finding]]:
        """Return the state that also holds `observation`, and the findings to warn of now.

        An observation may hold several experiments, as after `tell_all`.
        """

    @abstractmethod
    def expected_utility(self, state: S, options: Options) -> ExpectedUtility:
        """Return the value of designs under a prepared state, by the criterion in `options`."""

    def validate(self, observation: Observation) -> None:
        """Raise if the observation must not be stored, as far as a quick check can tell."""

    def validate_update(self, before: S, after: S, observation: Observation) -> None:
        """Raise if an update that was tried before storing the observation cannot be trusted."""

    def fingerprint(self) -> Fingerprint:
        """Describe all that a state depends on besides the record."""
        generation = self.runs and self.runs.verify()
        return Fingerprint.of(self.model, (*self.settings(), generation))

    def settings(self) -> tuple[object, ...]:
        """Return the options on which a state depends."""
        options = self.options
        return type(self), options.surrogate, options.budget, options.effort.work, options.outliers

    def still_holds(self, state: S, is_thorough: bool) -> bool:
        """Check a state for changes of the model that its fingerprint cannot show.

        The check that is not thorough precedes every update, so it must cost far less than one.
        """
        return True

    def is_worth_saving(self, before: S, after: S) -> bool:
        return True

    def warm_up(self, state: S) -> None:
        """Compile what the next update will need."""

    def layout(self) -> Layout:
        """Return the layout of one experiment's outcome, after any summary."""
        return self.model.outcomes

    def findings(self, state: S, record: Sequence[Observation]) -> list[Finding]:
        """Return the reasons to doubt a prepared state, for `Study.check`."""
        return []

    def crashes(self, state: S) -> Runs | None:
        """Return the runs behind a prepared state that raised an error or ran out of time."""
        return None

    def reported_belief(self, state: S) -> Belief:
        """Return the belief behind every summary. It may be finer than planning needs."""
        return state.belief

    def draw(self, state: S, belief: Belief, rng: np.random.Generator, count: int) -> Points:
        """Return equally weighted draws from `belief`, which is a belief of `state`."""
        return belief.resample(rng, count)

    def likelihood(self, state: S, rows: slice = slice(None)) -> DataLikelihood | None:
        """Return the likelihood of these rows of `state.designs`, if it keeps one."""
        return None

    def predictive_data(self, state: S) -> list[PredictiveCheckData]:
        """Return the observations whose like it can simulate, for checks and for the report."""
        return []

    def output_names(self, state: S) -> list[str]:
        """Return the names of the first columns of the outcomes in `predictive_data`."""
        return self.layout().columns

    def stream(self, purpose: str, *indices: int) -> np.random.Generator:
        return stream(self.options.seed, purpose, *indices)

    def prior_belief(self, count: float, reserve: float = 0) -> Belief:
        return Belief.from_prior(self.model.prior, self.stream("prior"), int(count), reserve)
