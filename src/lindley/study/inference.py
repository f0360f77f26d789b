"""What a study knows, whether it has a likelihood or learns one."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import numpy as np

from lindley.arrays import Array
from lindley.belief.particles import Belief
from lindley.belief.posterior import Posterior
from lindley.belief.record_likelihood import RecordLikelihood
from lindley.belief.updating import fresh_draws
from lindley.diagnostics.finding import Finding
from lindley.estimators import Estimate, Situation
from lindley.model.experiment import Experiment, Repeated
from lindley.model.model import Model
from lindley.model.prior import Points
from lindley.seeds import stream
from lindley.study.options import Options
from lindley.study.record import Observation
from lindley.study.store import Store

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

    def findings(self) -> list[Finding]:
        return list(self._notices)

    def annotate(self, estimate: Estimate) -> Estimate:
        """Add what the estimator cannot know about the experiments that it was given."""
        return estimate

    def situation(self, copies: int) -> Situation:
        """For planning `copies` independent experiments together."""
        return self._situation(*self.members(), self.belief(), copies)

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

    def _stream(self, purpose: str, *indices: int) -> np.random.Generator:
        return stream(self.options.seed, purpose, *indices)

    def _prior_belief(self, count: int) -> Belief:
        return Belief.from_prior(
            self.model.prior, self._stream("prior"), int(count * self.options.work)
        )

    def _notice_change(self) -> None:
        self._notices.append(MODEL_CHANGED)
        MODEL_CHANGED.warn()
