"""What a study knows, whether it has a likelihood or learns one."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TypeVar
from zipfile import BadZipFile

import numpy as np

from lindley.arrays import Array
from lindley.belief.particles import Belief
from lindley.belief.posterior import Posterior
from lindley.belief.record_likelihood import RecordLikelihood
from lindley.belief.updating import fresh_draws
from lindley.diagnostics.finding import Finding
from lindley.errors import LindleyWarning
from lindley.estimators import Estimate, Situation
from lindley.model.experiment import Experiment, Repeated
from lindley.model.model import Model
from lindley.model.prior import Points
from lindley.seeds import stream
from lindley.study import archive
from lindley.study.options import Options
from lindley.study.record import Observation
from lindley.study.store import Store

Snapshot = TypeVar("Snapshot")

MODEL_CHANGED = Finding(
    "model-changed",
    "The model behaves differently from when this study was last used. The observations are kept, "
    "and everything else is worked out again from them. If you changed nothing, make sure that "
    "the simulator takes all its random numbers from `rng`.",
)


class Inference(ABC):
    """A belief that follows a record, one observation at a time.

    Each step draws on a stream named for its round, so the belief is the same however the
    observations were spread over processes, and whatever was asked in between.
    """

    def __init__(self, model: Model, options: Options, store: Store | None) -> None:
        self.model, self.options = model, options
        self._store = store if store and store.path else None
        self._notices: list[Finding] = []

    @abstractmethod
    def follow(self, record: Sequence[Observation]) -> None:
        """Take in every observation not yet taken in."""

    @abstractmethod
    def vet(self, record: Sequence[Observation], new: Observation) -> None:
        """Raise if `new` may not join `record`. Nothing that shows changes."""

    @abstractmethod
    def belief(self) -> Belief: ...

    @abstractmethod
    def likelihood(self) -> RecordLikelihood:
        """Of the observations taken in. There is at least one."""

    @abstractmethod
    def members(self) -> tuple[Sequence[Experiment], int]:
        """The experiments to plan with, and how many numbers their outcomes hold."""

    @property
    @abstractmethod
    def told_designs(self) -> Array:
        """A row for each single experiment taken in."""

    def prepare(self) -> None:
        """Compile what the next `tell` needs, so that only the first round pays for compiling."""
        return

    def findings(self) -> list[Finding]:
        return list(self._notices)

    def estimate(self, rng: np.random.Generator, designs: Array) -> Estimate:
        """The EIG of each row, which may hold several independent experiments end to end."""
        copies = designs.shape[1] // self.model.space.size
        situation = self._situation(*self.members(), self.belief(), copies)
        found = self.options.estimator.estimate(rng, situation, designs)
        for note in found.notes:
            warnings.warn(note, LindleyWarning, stacklevel=4)
        return found

    def objective(self, rng: np.random.Generator, copies: int) -> Callable[[Array, int], Array]:
        """What a search maximises, to plan `copies` independent experiments together."""
        situation = self._situation(*self.members(), self.belief(), copies)
        return self.options.estimator.objective(rng, situation)

    def posterior(self) -> Posterior:
        belief = self.belief()
        values, draw = belief.points.values, self._drawing(belief)
        return Posterior(self.model.prior.layout, values, belief.weights, draw, self.options.seed)

    def _situation(
        self, members: Sequence[Experiment], outputs: int, belief: Belief, copies: int
    ) -> Situation:
        draw = self._drawing(belief)
        return Situation(
            [Repeated(member, copies) for member in members] if copies > 1 else members,
            outputs * copies,
            lambda rng, count: draw(rng, count).values,
            lambda rng, count: belief.resampled(rng, count).values,
            self.options.work,
        )

    def _drawing(self, belief: Belief) -> Callable[[np.random.Generator, int], Points]:
        prior = self.model.prior
        if not len(self.told_designs):
            return prior.draw
        record = self.likelihood()
        return lambda rng, count: fresh_draws(rng, belief, prior, record, count)

    def _cached(self, name: str, kind: type[Snapshot]) -> Snapshot | None:
        """What was saved under `name`. One that cannot be read is worked out again."""
        if self._store and (data := self._store.cached(name)):
            with suppress(KeyError, ValueError, BadZipFile):
                return archive.loads(data, kind)
        return None

    def _stream(self, purpose: str, *indices: int) -> np.random.Generator:
        return stream(self.options.seed, purpose, *indices)

    def _prior_belief(self, count: int) -> Belief:
        return Belief.from_prior(
            self.model.prior, self._stream("prior"), int(count * self.options.work)
        )

    def _notice_change(self) -> None:
        self._notices.append(MODEL_CHANGED)
        MODEL_CHANGED.warn()
