"""Inference with an experiment that can score outcomes at any parameters."""

import warnings
from abc import abstractmethod
from collections.abc import Callable, Sequence

import numpy as np

from lindley.arrays import Array
from lindley.belief.density import Density
from lindley.belief.particles import Belief
from lindley.belief.record_likelihood import RecordLikelihood
from lindley.belief.updating import fresh_draws
from lindley.errors import LindleyWarning
from lindley.estimators import Criterion, Differentiable, Estimate, Situation
from lindley.model.experiment import Experiment, Repeated
from lindley.model.prior import Points
from lindley.study.inference import Inference


class Scored(Inference):
    @abstractmethod
    def likelihood(self) -> RecordLikelihood:
        """Of the observations taken in. There is at least one."""

    @abstractmethod
    def members(self) -> tuple[Sequence[Experiment], int]:
        """The experiments to plan with, and how many numbers their outcomes hold."""

    def estimate(self, rng: np.random.Generator, designs: Array) -> Estimate:
        copies = designs.shape[1] // self.model.space.size
        situation = self._situation(*self.members(), self.belief(), copies)
        found = self.options.estimator.estimate(rng, situation, designs)
        for note in found.notes:
            warnings.warn(note, LindleyWarning, stacklevel=4)
        return found

    def objective(self, rng: np.random.Generator, copies: int) -> Callable[[Array, int], Array]:
        situation = self._situation(*self.members(), self.belief(), copies)
        return self.options.estimator.objective(rng, situation)

    def criteria(self, rng: np.random.Generator, copies: int) -> list[Criterion]:
        if not isinstance(estimator := self.options.estimator, Differentiable):
            return []
        return estimator.criteria(rng, self._situation(*self.members(), self.belief(), copies))

    def is_rough(self, copies: int) -> bool:
        return self._situation(*self.members(), self.belief(), copies).samples_vectors

    def _situation(
        self, members: Sequence[Experiment], outputs: int, belief: Belief, copies: int
    ) -> Situation:
        draw, told = self._drawing(belief), len(self.told_designs)
        record = self.likelihood() if told else None
        return Situation(
            [Repeated(member, copies) for member in members] if copies > 1 else members,
            outputs * copies,
            lambda rng, count: draw(rng, count).values,
            lambda rng, count: belief.resampled(rng, count).values,
            self.options.work,
            self.options.utility,
            Density(self.model.prior, draw, record, (self.options.seed, told)),
        )

    def _drawing(self, belief: Belief) -> Callable[[np.random.Generator, int], Points]:
        prior = self.model.prior
        if not len(self.told_designs):
            return prior.draw
        record = self.likelihood()
        return lambda rng, count: fresh_draws(rng, belief, prior, record, count)

    def _prior_belief(self, count: int) -> Belief:
        return Belief.from_prior(
            self.model.prior, self._stream("prior"), int(count * self.options.work)
        )
