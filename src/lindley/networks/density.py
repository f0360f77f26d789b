"""A conditional mixture density, autoregressive over outputs.

One tower reads the inputs and another reads the earlier outputs. They meet only in sums and
products, so a table of g outcomes by m inputs costs g + m passes through a network, not g * m.
Arrays keep the batch as their last axis, along which the processor vectorises.
"""

import itertools
from typing import NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from lindley.arrays import Array
from lindley.networks.cells import Components

import os

_DEPTH, _MEMORY = int(os.environ.get("DEP", 2)), 16


class Factors(NamedTuple):
    """One tower's share in each output's mixture. Shapes are (components, outputs, n)."""

    weights: jax.Array
    locations: jax.Array
    precisions: jax.Array
    links: jax.Array  # the previous output on one side, and its coefficient on the other


def combined(first: Factors, second: Factors | None) -> Components:
    """The mixtures that the two towers' factors make. A single output has no second tower."""
    if second is None:
        return Components(*first[:3])
    return Components(
        first.weights * second.weights,
        first.locations + second.locations + first.links * second.links,
        first.precisions * second.precisions,
    )


@final
class MixtureNetwork(eqx.Module):
    hidden: list[tuple[jax.Array, jax.Array]]
    head: tuple[jax.Array, jax.Array]
    direct: jax.Array  # (outputs, inputs): a straight line needs no hidden units
    regression: jax.Array  # (outputs, outputs), on all earlier outputs
    memory: tuple[jax.Array, jax.Array, jax.Array]  # of outputs, of the context, and the bias
    recall: jax.Array  # (outputs, 3 * components, memory)

    @staticmethod
    def initial(
        rng: np.random.Generator,
        inputs: int,
        context: int,
        outputs: int,
        components: int,
        width: int,
    ) -> "MixtureNetwork":
        def random(*shape: int, scale: float = 1) -> Array:
            return scale * rng.standard_normal(shape) / np.sqrt(shape[-1])

        sizes = [inputs] + [width] * _DEPTH
        hidden = [
            (random(to, of), random(to, 1, scale=0.3)) for of, to in itertools.pairwise(sizes)
        ]
        bias = np.zeros((4, components, outputs))
        bias[0] = 0.5 * np.linspace(-1, 1, components)[:, None] * (components > 1)
        bias[2] = 0.7
        rows = 1 + outputs + bias.size
        parts = (
            hidden,
            (random(rows, width, scale=0.02), np.append(np.zeros(1 + outputs), bias)[:, None]),
            np.zeros((outputs, inputs)),
            np.zeros((outputs, outputs)),
            (
                rng.standard_normal((_MEMORY, outputs)),
                random(_MEMORY, context),
                random(outputs, _MEMORY, 1, scale=0.5),
            ),
            np.zeros((outputs, 3 * components, _MEMORY)),
        )
        return MixtureNetwork(*jax.tree.map(lambda part: part.astype(np.float32), parts))

    @property
    def outputs(self) -> int:
        return len(self.direct)

    def from_inputs(self, inputs: jax.Array, trend: jax.Array) -> tuple[Factors, jax.Array]:
        """The factors, and the log odds (n,) that a run fails, for `inputs` (inputs, n).

        The network learns only what is left after `trend` (outputs, n), which the caller fits.
        """
        state = inputs
        for weights, bias in self.hidden:
            state = jax.nn.silu(weights @ state + bias)
        raw = self.head[0] @ state + self.head[1]
        offsets, logits, log_precisions, links = raw[1 + self.outputs :].reshape(
            4, -1, *trend.shape
        )
        centre = trend + raw[1 : 1 + self.outputs] + self.direct @ inputs
        locations = centre + offsets
        if self.outputs > 1:
            # So that an output follows the earlier ones' departures from their own centres.
            locations -= self._regressed(centre) + links * _previous(centre)
        return Factors(_positive(logits), locations, _positive(log_precisions), links), raw[0]

    def from_outputs(
        self, outputs: jax.Array, bounded: jax.Array, context: jax.Array
    ) -> Factors | None:
        """Each output's factors, from those before it and from `context` (context, n).

        `outputs` (outputs, n) enter linearly; `bounded` is a form of them fit for hidden units.
        """
        if self.outputs == 1:
            return None
        of_outputs, of_context, bias = self.memory
        before = np.tri(self.outputs, k=-1, dtype=np.float32) / np.float32(self.outputs - 1) ** 0.5
        earlier = (before[:, None] * of_outputs) @ bounded
        state = jnp.tanh(earlier + of_context @ context + bias)
        raw = (self.recall @ state).reshape(self.outputs, 3, -1, outputs.shape[1])
        offsets, logits, log_precisions = raw.transpose(1, 2, 0, 3)
        links = jnp.broadcast_to(_previous(outputs), offsets.shape)
        locations = offsets + self._regressed(outputs)
        return Factors(_positive(logits), locations, _positive(log_precisions), links)

    def _regressed(self, values: jax.Array) -> jax.Array:
        return jnp.tril(self.regression, -1) @ values


def _previous(values: jax.Array) -> jax.Array:
    return jnp.concatenate([jnp.zeros_like(values[:1]), values[:-1]])


def _positive(logs: jax.Array) -> jax.Array:
    """An exponential that levels off, so that products stay well inside float32."""
    return jnp.exp(logs * jax.lax.rsqrt(1 + jnp.square(logs / 12)))
