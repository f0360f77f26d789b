"""A rough EIG of many designs from one compiled call, for a search that must be quick.

Screening is Lindley's own. It is the estimate of `stratified.py` at a small size, with two
changes that save time. Strata are found without sorting, which would cost more than the sums. And
the bias correction is always the one for listed outcomes, which needs no leave-one-out sum.

The same tables give the information about a target, and other utilities. Those two methods say when
their few particles cannot rank the designs.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from lindley.arrays import Array
from lindley.compiled import as_key, compiled, padded, thread_map
from lindley.estimators.pairs import PairSums
from lindley.estimators.protocol import Draw
from lindley.estimators.stratified import divergences, expected_gaps
from lindley.estimators.utility import Utility
from lindley.experiments.experiment import Experiment
from lindley.model.target import Target
from lindley.priors.prior import Points
from lindley.seeds import key_data

_barrier: Any = jax.lax.optimization_barrier
_partial: Any = jax.tree_util.Partial  # a function that a compiled program can take as an argument
_FEWEST_TO_LOOP = 5  # branches of the model; designs taken side by side would each run them all
_LOG_RANGE = 40  # a weight of exp(40) can still be squared in single precision

_CELL = 16  # particles in each; fewer would resolve the target better, but with more bias
_FINE = 64  # cells that can divide a target of several numbers, and leave under 0.02 nats of noise
_MOST_CORRECTION = 0.1  # nats; it is right to first order while four particles of a cell count
_MOST_HIDDEN = 0.5  # of the best gain, for the part of any gain that the cells cannot show
_SIGNIFICANT = 4  # standard errors, so that chance seldom passes among many designs
_FEWEST_EFFECTIVE = 4  # particles in a posterior, for each degree of freedom that a covariance uses
_TINY = 1e-30

_MOST_COLUMNS = 3  # of a continuous target; past it, 64 cells miss over a fifth of its variance


@jax.tree_util.register_static
@dataclass(frozen=True)
class SampleSizes:
    """The shapes of one compiled call."""

    designs: int
    particles: int
    outcomes: int
    stratified: bool  # whether outcomes are chosen from strata of their first output


DEFAULT_SIZES = SampleSizes(32, 256, 16, True)


class LikelihoodTable(NamedTuple):
    """One design's likelihoods, of outcomes by particles. Each row has a scale of its own."""

    logs: jax.Array
    weights: jax.Array  # their exponentials
    mass: jax.Array  # the sum of each row of weights
    probabilities: jax.Array  # of the outcomes

    def divergence(self) -> jax.Array:
        """Return the posterior's divergence from the particles, averaged over the outcomes."""
        moment, count = (self.weights * self.logs).sum(axis=1), self.weights.shape[1]
        return self.probabilities @ jnp.asarray(divergences(self.mass, moment, count))

    def correction(self) -> jax.Array:
        """Return the nats by which so few particles make that divergence too low."""
        square, count = jnp.square(self.weights).sum(axis=1), self.weights.shape[1]
        return self.probabilities @ jnp.asarray(expected_gaps(self.mass, square, count)) / 2


def screening_eig(
    rng: np.random.Generator,
    experiment: Experiment,
    draw: Draw,
    designs: Array,
    repeats: int,
    size: SampleSizes = DEFAULT_SIZES,
) -> Array:
    """Return the EIG and the bias correction within it, each of shape (repeats, designs).

    The correction reaches a half when the particles resolve nothing. NaN marks an invalid model.
    """
    samples = [(draw(rng, size.particles), key_data(rng)) for _ in range(repeats)]
    return _screen(_partial(_eig_and_correction), experiment, size, designs, samples)


def _eig_and_correction(table: LikelihoodTable) -> jax.Array:
    correction = table.correction()
    return jnp.stack([table.divergence() + correction, correction])


def _screen(
    summary: Callable[[LikelihoodTable], jax.Array],
    experiment: Experiment,
    size: SampleSizes,
    designs: Array,
    samples: list[tuple[Array, Array]],
) -> Array:
    """Apply `summary` to the table of each sample (its particles and key) at each design.

    The result has the shape (rows of a summary, samples, designs, ...).
    """
    starts = range(0, len(designs), size.designs)
    groups = [padded(designs[start : start + size.designs], size.designs) for start in starts]
    tasks = [(*sample, group) for sample in samples for group in groups]
    parts = thread_map(lambda task: _summaries(summary, experiment, size, *task), tasks)
    found = np.concatenate(parts, 1, dtype=float)
    return found.reshape(len(found), len(samples), -1, *found.shape[2:])[:, :, : len(designs)]


@compiled
def _summaries(
    summary: Callable[[LikelihoodTable], jax.Array],
    experiment: Experiment,
    size: SampleSizes,
    particles: jax.Array,
    words: jax.Array,
    designs: jax.Array,
) -> Any:
    count, support = len(particles), experiment.support()

    def one(design: jax.Array) -> jax.Array:
        if support is not None:
            outcomes, own = jnp.asarray(support), jnp.zeros(len(support))
        else:
            pool = particles if size.stratified else particles[:: count // size.outcomes]
            # Without the barrier, XLA would draw the outcomes again for each use.
            outcomes = _barrier(experiment.sample(as_key(words), pool, design))
            shares = jnp.full(size.outcomes, 1 / size.outcomes, jnp.float32)
            if size.stratified:
                chosen, shares = _strata(outcomes[:, 0], size.outcomes)
                outcomes, pool = outcomes[chosen], pool[chosen]
            own = experiment.log_likelihood_paired(outcomes, pool, design)
        # An outcome's own score is near enough to its highest, and saves a pass over the table.
        scores = experiment.log_likelihood(outcomes, particles, design) - own[:, None]
        # XLA compiles and runs these two selections more quickly than it does `clip`.
        logs, most = scores.astype(jnp.float32), _LOG_RANGE
        logs = jnp.where(logs < -most, -most, jnp.where(logs > most, most, logs))
        weights = jnp.exp(logs)
        mass = weights.sum(axis=1)
        probabilities = shares if support is None else mass / count
        return summary(LikelihoodTable(logs, weights, mass, probabilities))

    if experiment.capabilities().branches >= _FEWEST_TO_LOOP:
        return jnp.moveaxis(jax.lax.map(one, designs), 0, 1)
    return jax.vmap(one, out_axes=1)(designs)


def _strata(values: jax.Array, count: int) -> tuple[jax.Array, jax.Array]:
    """Return the index of one of `values` from each stratum, and the stratum's share.

    Sorting would be slow. Even edges resolve the tails, and edges at some of the outcomes the
    bulk. The two ends stand alone, since a censored outcome piles up there.
    """
    low, high, even = values.min(), values.max(), count // 2
    places = jnp.ceil((values - low) / jnp.maximum(high - low, 1e-300) * even).astype(jnp.int32)
    places = sum((values > values[index] for index in range(count - even - 2)), places)
    places = jnp.where(values == high, count - 1, places)
    chosen = jnp.zeros(count, jnp.int32).at[places].max(np.arange(len(values), dtype=np.int32))
    return chosen, jnp.zeros(count, jnp.float32).at[places].add(1 / len(values))


class Unresolved(Exception):
    """The particles are too few to rank these designs."""


def target_gains(
    rng: np.random.Generator,
    experiment: Experiment,
    points: Points,
    designs: Array,
    size: SampleSizes,
    target: Target,
) -> Array:
    """Estimate each design's information about the target, from equally weighted `points`.

    It is the mutual information between the outcome and the cell that the target lies in, less the
    bias of a finite sample. It raises `Unresolved` where the cells or the particles are too few.
    """
    count = size.particles // _CELL
    order, labels = _cells(target.values(points.values), count)
    # Outcomes come from evenly spaced particles, so the sequence must start at a random one.
    rotated = np.arange(size.particles) - rng.integers(size.particles)
    order, labels = order[rotated], labels[rotated]
    identities = points.coordinates[order, 0]  # copies of one particle share it, and no others do
    ranked = np.sort(identities)
    copies = ranked.searchsorted(identities, "right") - ranked.searchsorted(identities)
    is_pair = np.append((labels[1:] == labels[:-1]) & (identities[1:] != identities[:-1]), False)
    summary = _partial(_target_summary, np.array([labels, copies, is_pair], np.float32))
    found = _screen(summary, experiment, size, designs, [(points.values[order], key_data(rng))])
    gains, corrections, left, correlation = found[:, 0]
    # If neighbours within a cell explain an outcome alike, that share of the rest is the target's.
    hidden = np.where(correlation * np.sqrt(is_pair.sum()) > _SIGNIFICANT, left * correlation, 0)
    gains = gains + hidden
    best = gains.argmax()
    # The bias is half a chi-squared with a degree of freedom for each cell, which gives its noise.
    noise = corrections[best] * np.sqrt(2 / (labels.max() + 1))
    if not (
        corrections[best] < _MOST_CORRECTION
        and (count >= _FINE or gains[best] >= _SIGNIFICANT * noise)
        and hidden.max() <= _MOST_HIDDEN * gains[best]
    ):
        raise Unresolved
    return np.asarray(gains)


def _target_summary(columns: jax.Array, table: LikelihoodTable) -> jax.Array:
    (labels, copies, is_pair), count = columns, columns.shape[1]
    in_cell = (labels[:, None] == np.arange(count // _CELL)).astype(jnp.float32)
    sizes = jnp.maximum(in_cell.sum(axis=0), 1)
    bessel = sizes / jnp.maximum(sizes - copies @ in_cell / sizes, 1)
    posteriors = table.weights / table.mass[:, None]
    masses = posteriors @ in_cell + _TINY
    plug_in = table.probabilities @ (masses * jnp.log(masses * count / sizes)).sum(axis=1)
    residuals = posteriors - (masses / sizes) @ in_cell.T
    squares = jnp.square(residuals)
    correction = table.probabilities @ ((squares * copies) @ in_cell / masses) @ bessel / 2
    products = table.probabilities @ (residuals * jnp.roll(residuals, -1, axis=1)) @ is_pair
    spread = table.probabilities @ (squares + jnp.roll(squares, -1, axis=1)) @ is_pair / 2
    gain = plug_in + table.correction() - correction
    return jnp.stack([gain, correction, table.divergence() - plug_in, products / (spread + _TINY)])


def utility_merits(
    rng: np.random.Generator,
    experiment: Experiment,
    particles: Array,
    designs: Array,
    size: SampleSizes,
    utility: Utility,
) -> Array:
    """Estimate each design's objective under a utility, or raise `Unresolved`."""
    moments = utility.moments(particles)
    summary = _partial(_utility_sums, moments.terms)
    sums = _screen(summary, experiment, size, designs, [(particles, key_data(rng))])[:, 0]
    # A design that teaches nothing goes first. Its objective is the bias that all designs share.
    idle = np.r_[1 / sums.shape[2], len(particles), len(particles), moments.terms.sum(axis=0)]
    sums = np.hstack([np.broadcast_to(idle[:, None, None], (len(sums), 1, sums.shape[2])), sums])
    probabilities, mass, square = sums[:3]
    # Too few particles blur a covariance most at the best designs, so every design must pass.
    effective = 1 / (probabilities * square / mass**2).sum(axis=1)
    if not (effective > _FEWEST_EFFECTIVE * (len(moments.spread) + 2)).all():
        raise Unresolved
    objectives = utility.of(moments, PairSums(None, mass, None, square, None, sums[3:]))[1]
    expected = (probabilities * objectives).sum(axis=1)
    return np.asarray(expected[1:] - expected[0])


def _utility_sums(terms: jax.Array, table: LikelihoodTable) -> jax.Array:
    # This needs double precision, as a thin posterior's determinant is a small difference.
    weights = (table.weights / table.weights.max(axis=1, keepdims=True)).astype(float)
    probabilities = table.probabilities.astype(float)
    mass, square = weights.sum(axis=1), jnp.square(weights).sum(axis=1)
    return jnp.vstack([probabilities / probabilities.sum(), mass, square, (weights @ terms).T])


def _cells(values: Array, count: int) -> tuple[Array, Array]:
    """Divide particles into `count` cells by their target's `values` (n, columns).

    Return an order in which neighbours have a similar target, and each one's cell in that order.
    A target with few values gets a cell for each. Both `count` and n are powers of two.
    """
    if not np.isfinite(values).all():
        raise Unresolved
    order = np.lexsort(values.T)
    changes = np.diff(values.take(order, axis=0), axis=0).any(axis=1)
    if changes.sum() < count:
        return order, np.append(0, changes.cumsum())
    equal = np.arange(len(values)) // (len(values) // count)
    if values.shape[1] == 1:
        return order, equal
    if (white := _whitened(values)).shape[1] > (_MOST_COLUMNS if count >= _FINE else 1):
        raise Unresolved
    return _tree_order(white), equal


def _whitened(values: Array) -> Array:
    """Whiten the target, as no linear map of it changes the information or should the cells."""
    offsets = values - values.mean(axis=0)
    vectors, spreads, _ = np.linalg.svd(offsets / (offsets.std(axis=0) + 1e-300), False)
    return np.asarray(vectors[:, spreads > 1e-9 * spreads[0]])


def _tree_order(white: Array) -> Array:
    """Order rows as the leaves of a k-d tree (Bentley, 1975), split along the widest column."""
    nodes = np.arange(len(white))[None]
    while nodes.shape[1] > 2:
        widest = white[nodes].var(axis=1).argmax(axis=1)
        ranks = white[nodes, widest[:, None]].argsort(axis=1)
        nodes = np.take_along_axis(nodes, ranks, axis=1).reshape(2 * len(nodes), -1)
    return nodes.ravel()
