"""Call a user's JAX function on traced parameters and designs."""

import itertools
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from lindley.errors import DesignError, LindleyError, ModelError
from lindley.model.layout import Layout
from lindley.model.process import History
from lindley.model.space import DesignSpace
from lindley.model.variables import Choice

MAX_BRANCHES = 256


class TracedFunction:
    """A function of one parameter vector and one design, ready for `vmap` and `jit`.

    Labels cannot be traced, so each combination of them becomes a branch of the program.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        role: str,
        arguments: tuple[str, ...],
        parameters: Layout,
        space: DesignSpace,
        history: History | None = None,
    ) -> None:
        self._history, self.design_size = history, space.size + (history.size if history else 0)
        self._function, self._role, self._arguments = function, role, arguments
        self._parameters, self._space = parameters, space
        choices = {
            name: variable
            for name, variable in space.variables.items()
            if isinstance(variable, Choice) and name in arguments
        }
        self._branching = {name: each for name, each in choices.items() if not each.numeric}
        try:
            self.inspect(lambda result: None)
        except ModelError:
            if len(self._branching) == len(choices):
                raise
            # The function may use a numeric choice as an index, a dict key or in an `if`.
            self._branching = choices
            self.inspect(lambda result: None)

    def apply(
        self, use: Callable[[Any], Any], parameters: jax.Array, design: jax.Array, **extras: Any
    ) -> Any:
        """`use(result)`, which must give arrays of the same shapes in every branch."""
        return self.within(lambda function: use(function(parameters)), design, **extras)

    def within(
        self, use: Callable[[Callable[[jax.Array], Any]], Any], design: jax.Array, **extras: Any
    ) -> Any:
        """As `apply`, but `use` gets the function of the parameters, to call as it likes."""
        named = self._space.layout.unpack(design) | extras
        if self._history:
            named["past"] = self._history.unpack(design[self._space.size :])

        def branch(labels: dict[str, Any]) -> Any:
            def function(parameters: jax.Array) -> Any:
                given = self._parameters.unpack(parameters) | named | labels
                return self._function(**{name: given[name] for name in self._arguments})

            return use(function)

        if not self._branching:
            return branch({})
        index: Any = 0
        for name, choice in self._branching.items():
            index = index * len(choice.values) + jnp.argmax(choice.codes == named[name])
        return jax.lax.switch(index, [partial(branch, labels) for labels in self._labels()])

    def inspect(self, look: Callable[[Any], Any]) -> list[Any]:
        """`look(result)` for each branch, on abstract values: nothing is computed."""
        seen = []

        def trace(parameters: jax.Array, design: jax.Array) -> None:
            self.apply(
                lambda result: seen.append(look(result)), parameters, design, key=jax.random.key(0)
            )

        try:
            with jax.enable_x64(True):
                jax.eval_shape(trace, np.zeros(self._parameters.size), np.zeros(self.design_size))
        except LindleyError:
            raise
        except Exception as error:
            raise ModelError(self._explain(error)) from error
        return seen

    def check_design(self, flat: np.ndarray[Any, Any]) -> None:
        """Refuse a number for which the program has no branch."""
        named = self._space.layout.split(flat)
        for name, choice in self._branching.items():
            if named[name] not in choice.codes:
                raise DesignError(
                    f"'{name}' is {named[name]}, but the {self._role} uses it as an index or in "
                    f"an `if`, so it must be one of {list(choice.values)}. Add it to the Choice."
                )

    @property
    def branches(self) -> int:
        return math.prod(len(choice.values) for choice in self._branching.values())

    def _labels(self) -> list[dict[str, Any]]:
        if (count := self.branches) > MAX_BRANCHES:
            raise ModelError(
                f"The {self._role} takes {count} combinations of {list(self._branching)}, and the "
                f"limit is {MAX_BRANCHES}. Use ly.Integer and index a jax.numpy array with it."
            )
        values = [[each.decode(code) for code in each.codes] for each in self._branching.values()]
        return [dict(zip(self._branching, row, strict=True)) for row in itertools.product(*values)]

    def _explain(self, error: Exception) -> str:
        other_way = "pass it as simulator=, with an argument `rng`, where any Python works"
        if isinstance(error, jax.errors.TracerBoolConversionError):
            return (
                f"The {self._role} uses a Python `if`, `max` or `while` on a parameter or a design "
                f"variable. Use jax.numpy (jnp.where, jnp.maximum), or {other_way}."
            )
        if isinstance(error, jax.errors.JAXTypeError | jax.errors.JAXIndexError):
            return (
                f"The {self._role} hands a parameter or a design variable to NumPy, SciPy or math. "
                f"Write it with jax.numpy (jnp.exp for np.exp), or {other_way}."
            )
        return f"The {self._role} raised {type(error).__name__}: {error}. Correct it and try again."
