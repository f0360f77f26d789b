"""The experiment that a user's likelihood defines."""

import math
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from typing import Any, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from lindley.arrays import Array, Shape
from lindley.errors import LindleyError, ModelError, OutcomeError
from lindley.model import families
from lindley.model.censoring import has_tails, is_divisible, marked_log_probability
from lindley.model.distributions import draw, finite_values, is_pathwise, is_valid, log_probability
from lindley.model.experiment import Chart, Experiment, agreed, product_support
from lindley.model.layout import Layout
from lindley.model.outcomes import Mark, named
from lindley.model.process import History
from lindley.model.space import DesignSpace
from lindley.model.text import describe
from lindley.model.traced import TracedFunction

_FEWEST_FOR_PRODUCT = 4  # outcomes, from which a matrix product is the faster


class LikelihoodFunction:
    """A user's likelihood, and what tracing it shows."""

    def __init__(self, traced: TracedFunction, parameters: Layout, space: DesignSpace) -> None:
        self.traced, self.parameters, self.space = traced, parameters, space
        layouts = traced.inspect(_layout)
        if any(each.shapes != layouts[0].shapes for each in layouts):
            raise ModelError(
                "The likelihood's outcomes change with a choice: "
                f"{[dict(each.shapes) for each in layouts]}. Return the same names and shapes "
                "for every design."
            )
        whole = frozenset.intersection(*(each.integers for each in layouts))
        self.outcomes = Layout(layouts[0].shapes, whole)
        self.support = agreed(traced.inspect(self._support))
        normal = traced.inspect(lambda result: all(map(families.is_normal, self.laws(result))))
        self.is_normal = all(normal)
        known = traced.inspect(
            lambda result: all(map(families.has_exact_fisher, self.laws(result)))
        )
        self.has_exact_fisher = all(known)
        self.count_limits = agreed(traced.inspect(self._count_limits))

    def laws(self, result: Any) -> list[Any]:
        """The distributions that the user's function returned, in the order of the outcome."""
        return [named(result)[name] for name in self.outcomes.shapes]

    @cached_property
    def tolerates(self) -> dict[str, Array]:
        """For each outcome, whether it may be censored, and whether part of it may be missing."""
        found = self.traced.inspect(
            lambda result: [(has_tails(x), is_divisible(x)) for x in self.laws(result)]
        )
        return dict(zip(self.outcomes.shapes, np.all(found, axis=0), strict=True))

    @cached_property
    def is_differentiable(self) -> bool:
        def total(*arguments: jax.Array) -> jax.Array:
            return Likelihood(self).score(*arguments).sum()

        shapes = (1, self.outcomes.size), (1, self.parameters.size), (self.traced.design_size,)
        try:
            with jax.enable_x64(True):
                jax.eval_shape(jax.grad(total, (1, 2)), *map(np.zeros, shapes))
        except (ValueError, TypeError, NotImplementedError):  # as from a while loop or a callback
            return False
        return True

    def _count_limits(self, result: Any) -> Array | None:
        parts = [families.count_limits(law) for law in self.laws(result)]
        known = [part for part in parts if part is not None]
        return np.concatenate(known) if len(known) == len(parts) else None

    def _support(self, result: Any) -> Array | None:
        entries = []
        for name, shape in self.outcomes.shapes.items():
            values = finite_values(named(result)[name])
            if values is None:
                return None
            entries += [values[:, None]] * math.prod(shape)
        return product_support(entries)


@final
class Likelihood(Experiment):
    function: LikelihoodFunction = eqx.field(static=True)

    def sample(self, key: jax.Array, parameters: jax.Array, design: jax.Array) -> jax.Array:
        def one(key: jax.Array, row: jax.Array, design: jax.Array) -> Any:
            def drawn(result: Any) -> Any:
                laws = self.function.laws(result)
                keys = [key] if len(laws) == 1 else jax.random.split(key, len(laws))
                parts = [draw(law, each).ravel() for law, each in zip(laws, keys, strict=True)]
                return jnp.concatenate(parts).astype(float), jnp.array([*map(is_valid, laws)])

            return self.function.traced.apply(drawn, row, design)

        # Looks at a process give each row a design of its own, which holds its past.
        outcomes, valid = jax.vmap(one, (0, 0, 0 if design.ndim == 2 else None))(
            jax.random.split(key, len(parameters)), parameters, design
        )
        return jnp.where(valid.all(), outcomes, jnp.nan)

    def sample_for_gradients(
        self, key: jax.Array, parameters: jax.Array, design: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        outcomes = self.sample(key, parameters, design)
        fixed = partial(self._pair, design=design, left_out=is_pathwise)
        return outcomes, jax.vmap(fixed)(outcomes, parameters)

    def score(self, outcomes: jax.Array, parameters: jax.Array, design: jax.Array) -> jax.Array:
        def directly() -> jax.Array:
            # Nested maps leave work that depends on the outcome alone, or on the parameters alone,
            # outside the loop over pairs.
            row = jax.vmap(partial(self._pair, design=design), (None, 0))
            table: jax.Array = jax.vmap(row, (0, None))(outcomes, parameters)
            return table

        limits = self.function.count_limits
        if outcomes.shape[1] > self.function.outcomes.size:
            return directly()
        if not (self.function.is_normal or limits is not None) or (
            len(outcomes) < _FEWEST_FOR_PRODUCT or (limits is None and outcomes.size < 32)
        ):
            return directly()
        both = self.arguments(parameters, design)
        if limits is not None:
            return families.count_table(outcomes, both[:, 0], both[:, 1], limits)
        return families.normal_table(outcomes, both[:, 0], both[:, 1], directly)

    def arguments(self, parameters: jax.Array, design: jax.Array) -> jax.Array:
        """(m, 2, outputs) for normal outcomes or counts: see `families.table_arguments`."""

        def stacked(result: Any) -> jax.Array:
            laws = self.function.laws(result)
            return jnp.hstack([families.table_arguments(law) for law in laws]).astype(float)

        both: jax.Array = jax.vmap(lambda row: self.function.traced.apply(stacked, row, design))(
            parameters
        )
        return both

    def fisher(
        self, key: jax.Array, values: Chart, position: jax.Array, design: jax.Array
    ) -> jax.Array:
        def information(function: Callable[[jax.Array], Any]) -> jax.Array:
            def laws(near: jax.Array) -> list[Any]:
                return self.function.laws(function(values(near)))

            def part(index: int, law: Any) -> jax.Array:
                draws = families.fisher_draws(len(position))
                embed, weights = families.embedding(law, jax.random.fold_in(key, index), draws)
                return families.fisher(lambda near: embed(laws(near)[index]), weights, position)

            parts = [part(index, law) for index, law in enumerate(laws(position))]
            return sum(parts[1:], parts[0]).astype(float)

        total: jax.Array = self.function.traced.within(information, design)
        return total

    def _pair(
        self,
        outcome: jax.Array,
        row: jax.Array,
        design: jax.Array,
        left_out: Callable[[Any], bool] = lambda law: False,
    ) -> Any:
        def total(result: Any) -> jax.Array:
            layout = self.function.outcomes
            parts = layout.split(outcome)

            def term(name: str, law: Any) -> jax.Array:
                if len(outcome) == layout.size:
                    return log_probability(law, parts[name])
                return marked_log_probability(
                    law, parts[name], layout.split(outcome[layout.size :])[name]
                )

            terms = [
                jnp.where(is_valid(law), term(name, law), jnp.nan)
                for name, law in named(result).items()
                if not left_out(law)
            ]
            return sum(terms, jnp.zeros(())).astype(float)

        return self.function.traced.apply(total, row, design)

    @property
    def is_normalised(self) -> bool:
        return True

    @property
    def is_differentiable(self) -> bool:
        return self.function.is_differentiable

    @property
    def branches(self) -> int:
        return self.function.traced.branches

    def support(self) -> Array | None:
        return self.function.support

    def check_marks(self, marks: Array) -> None:
        for name, theirs in self.function.outcomes.split(marks).items():
            censorable, divisible = self.function.tolerates[name]
            if (theirs >= Mark.BELOW).any() and not censorable:
                raise OutcomeError(
                    f"The outcome '{name}' is censored, but its distribution has no distribution "
                    "function for single numbers. Tell None for it, or give the model a simulator=."
                )
            if len(np.unique(theirs)) > 1 and not divisible:
                raise OutcomeError(
                    f"Part of the outcome '{name}' is missing, but its distribution ties its "
                    "entries together. Tell all of it or None, or give the model a simulator=."
                )

    def invalid(self, parameters: Array, design: Array) -> LindleyError:
        return ModelError(
            f"The likelihood gives NaN at {describe(self.function.parameters.unpack(parameters))} "
            f"with the design {describe(self.function.space.decode(design))}: its distribution "
            "gets an argument that is not allowed, such as a negative rate or a scale of zero. "
            "Restrict the prior or the design space, or correct the formula."
        )


def with_own_past(trace: Callable[[History], LikelihoodFunction]) -> LikelihoodFunction:
    """The past holds the function's own outcomes, whose names and shapes only tracing it shows."""
    first: ModelError | None = None
    for shape in [(), (1,), (1, 1)]:  # indices beyond these are clamped, and the rest broadcasts
        shapes: dict[str, Shape] = {"y": shape}
        for _ in range(32):
            try:
                return trace(History(trace(History(Layout(shapes))).outcomes))
            except ModelError as error:
                first = first or error
                name = _wanted_name(error.__cause__)
                if name is None or name in shapes:
                    break
                shapes = {**shapes, name: shape}
    for size in range(2, 33):
        with suppress(ModelError):
            return trace(History(trace(History(Layout({"y": (size,)}))).outcomes))
    raise first or ModelError()


def _wanted_name(error: BaseException | None) -> str | None:
    """The outcome that a function looked for in a past that lacks it."""
    if isinstance(error, KeyError):
        return str(error.args[0])
    return "" if isinstance(error, TypeError) and "string index" in str(error) else None


def _layout(result: Any) -> Layout:
    laws = named(result)
    if not laws or not all(isinstance(law, dist.Distribution) for law in laws.values()):
        raise ModelError(
            f"The likelihood returned {type(result).__name__}. Return a NumPyro distribution such "
            "as dist.Normal(mean, 1), or a dict of them; pass a function that returns outcomes "
            "as simulator=."
        )
    return Layout(
        {name: tuple(law.shape()) for name, law in laws.items()},
        frozenset(name for name, law in laws.items() if law.support.is_discrete),
    )
