"""The model: a prior, a design space, and a likelihood or a simulator."""

import copy
import math
from collections.abc import Callable, Iterable, Mapping
from numbers import Integral
from typing import Any, final

from lindley.arrays import Array, Shape
from lindley.errors import ModelError
from lindley.model.constraint import FeasibleSet
from lindley.model.functions import named_arguments
from lindley.model.likelihood import Likelihood, LikelihoodFunction
from lindley.model.prior import Prior
from lindley.model.space import DesignSpace
from lindley.model.summary import Summary
from lindley.model.traced import TracedFunction
from lindley.model.variables import Variable

RESERVED = ("rng", "key", "seed", "id", "past")


@final
class Model:
    """What is unknown, what can be chosen, and how an outcome arises from the two.

    Each function is written for one experiment, and takes the parameters and design variables
    that it needs by name.

    Args:
        prior: Name to NumPyro distribution or frozen SciPy distribution.
        design: Name to `Real`, `Integer`, `Choice` or `Schedule`.
        likelihood: Written with `jax.numpy`; returns a NumPyro distribution or a dict of them.
        simulator: Returns a number, an array or a dict of them; NaN is the outcome `Failed`.
            It takes `rng` (a NumPy generator; any Python works) or `key` (JAX code).
        vectorized: The simulator takes and returns arrays with a leading axis of runs.
        summary: Reduces a simulator's outcome to the features that a surrogate learns.
        constraint: Any Python function of the design variables; true where a design is allowed.
    """

    def __init__(
        self,
        prior: Mapping[str, Any],
        design: Mapping[str, Variable],
        *,
        likelihood: Callable[..., Any] | None = None,
        simulator: Callable[..., Any] | None = None,
        vectorized: bool = False,
        summary: Callable[..., Any] | None = None,
        constraint: Callable[..., Any] | None = None,
    ) -> None:
        self.prior = Prior(prior)
        self.space = DesignSpace(design)
        self.feasible = FeasibleSet(self.space, constraint)
        self.copies: Shape = ()
        self.simulator, self.vectorized = simulator, vectorized
        self.summary = None if summary is None else Summary(summary)
        self._names = [*prior, *design]
        _check_unique(self._names)
        if likelihood is None and simulator is None:
            raise ModelError(
                "The model has no way to give outcomes. Pass likelihood= or simulator=."
            )

        self.likelihood: Likelihood | None = None
        self._traced: list[TracedFunction] = []
        if likelihood is not None:
            arguments = named_arguments(likelihood, "likelihood", self._names)
            traced = self._trace(likelihood, "likelihood", arguments)
            self.likelihood = Likelihood(LikelihoodFunction(traced, self.prior.layout, self.space))
            self.check_outcome_names(self.likelihood.function.outcomes.shapes)

        self.simulator_arguments: tuple[str, ...] = ()
        self.jax_simulator: TracedFunction | None = None
        if simulator is not None:
            arguments = named_arguments(simulator, "simulator", self._names, ["rng", "key"])
            self.simulator_arguments = arguments
            if "key" in arguments and ("rng" in arguments or vectorized):
                raise ModelError(
                    "A simulator that takes `key` is JAX code, which Lindley itself vectorises. "
                    "Remove `rng` and vectorized=True, or remove `key`."
                )
            if "key" in arguments:
                self.jax_simulator = self._trace(simulator, "simulator", arguments)

    def repeat(self, n: int) -> "Model":
        """The model of `n` independent experiments chosen together.

        Each design variable and outcome gains a leading axis of length `n`.
        """
        if not isinstance(n, Integral) or n < 1:
            raise ModelError(f"repeat() was given {n!r}. Give a whole number, 1 or more.")
        repeated = copy.copy(self)
        repeated.copies = (int(n), *self.copies)
        return repeated

    @property
    def copy_count(self) -> int:
        """How many single experiments one design of this model holds."""
        return math.prod(self.copies)

    def encode_design(self, design: Any) -> Array:
        """Check a user's design, and give a flat row for each single experiment in it."""
        return self.checked(self.space.encode_many(design, self.copies))

    def checked(self, rows: Array) -> Array:
        """Flat designs, if the model's compiled functions can take them."""
        for traced in self._traced:
            for row in rows:
                traced.check_design(row)
        return rows

    def decode_design(self, flat: Array) -> dict[str, Any]:
        return self.space.decode_many(flat.ravel(), self.copies)

    def check_outcome_names(self, names: Iterable[str]) -> None:
        _check_unique([*self._names, *names])

    def __repr__(self) -> str:
        repeats = "".join(f".repeat({count})" for count in reversed(self.copies))
        return (
            f"Model(prior={list(self.prior.layout.shapes)}, design={self.space.variables}){repeats}"
        )

    def _trace(
        self, function: Callable[..., Any], role: str, arguments: tuple[str, ...]
    ) -> TracedFunction:
        self._traced.append(
            TracedFunction(function, role, arguments, self.prior.layout, self.space)
        )
        return self._traced[-1]


def _check_unique(names: list[Any]) -> None:
    for name in names:
        if not isinstance(name, str) or name in RESERVED:
            raise ModelError(f"{name!r} cannot be a name. Use a string other than {RESERVED}.")
        if names.count(name) > 1:
            raise ModelError(
                f"'{name}' names more than one of a parameter, a design variable and an outcome "
                "(an outcome that is not in a dict is called 'y'). Rename one of them."
            )
