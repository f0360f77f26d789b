"""The default estimator: raise the sample until bias and noise are both small."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import final

import numpy as np

from lindley.arrays import Array
from lindley.compiled import across_cores
from lindley.errors import LindleyWarning
from lindley.estimators import sharp
from lindley.estimators.estimate import Estimate
from lindley.estimators.glimpse import glimpse, suits
from lindley.estimators.importance import ImportanceMeter, Laplace
from lindley.estimators.nested import PCE, Enumerate
from lindley.estimators.pairs import CHUNK
from lindley.estimators.proposals import GROUP
from lindley.estimators.protocol import Criterion, Draw, Situation
from lindley.estimators.replicate import STRATA, Replicate, replicate

_PAIRS = 2**28  # for one design with one output: a second or two
_FEWEST_PARTICLES, _MOST_PARTICLES = 2**10, 2**17
_MOST_SEARCH_PARTICLES = 2**13
_FEWEST_REPLICATES = 16
_THINNING = 16
_CEILING = 0.1  # a correction this large means that the particles cannot resolve the posterior


@final
@dataclass(frozen=True)
class Auto:
    """Sums over the outcomes where they are few, and over strata of them otherwise.

    Contrastive and leave-one-out sums bracket the EIG. Particles are added until the bracket
    closes, and replicates until the standard error is about 0.004 nats (0.007 for a surrogate).
    Where particles cannot close it, inner draws come from a proposal for each posterior.
    """

    def estimate(self, rng: np.random.Generator, situation: Situation, designs: Array) -> Estimate:
        members = len(situation.members)
        tolerance = (0.004 if members == 1 else 0.007) / np.sqrt(situation.work)
        affordable = _PAIRS * situation.work / (STRATA * situation.cost)
        most = min(situation.largest_draw or _MOST_PARTICLES * situation.work, affordable / 8)
        sizes = _sufficient_sizes(rng, situation, designs, 3 * tolerance, most)
        if situation.utility:  # rare outcomes, which few particles explain, can dominate these
            sizes = np.maximum(sizes, min(16 * _FEWEST_PARTICLES, int(most) // CHUNK * CHUNK))
        figures = np.empty((len(Replicate._fields) + 1, len(designs)))
        for size in np.unique(sizes).tolist():
            figures[:, sizes == size] = _averaged(
                rng, situation, designs[sizes == size], size, tolerance, affordable / size
            )
        (value, _, correction, lower, upper), stderr = Replicate(*figures[:-1]), figures[-1]
        method = "stratified" if situation.members[0].support() is None else "enumerate"
        limited = correction > _CEILING
        if situation.utility:
            notes = (
                f"The EIG is near or above the ceiling of {np.log(sizes.max()):.2f} nats that "
                f"{sizes.max():,} particles set: the value is a guess. effort='thorough' raises "
                "the ceiling.",
            ) * bool(limited.any())
            return Estimate(value, stderr, None, None, method, 0, notes, situation.utility.name)
        stderr = np.where(limited, np.hypot(stderr, correction), stderr)
        found = np.array([np.maximum(value, 0), stderr, lower, upper])
        return _sharpened(rng, situation, designs, found, method, tolerance)

    def criteria(self, rng: np.random.Generator, situation: Situation) -> list[Criterion]:
        """Laplace's is smooth and has no ceiling; the other assumes nothing of the posterior."""
        experiment = situation.members[0]
        if situation.utility or not experiment.is_differentiable:
            return []
        general = PCE(inner=CHUNK) if experiment.support() is None else Enumerate(inner=CHUNK)
        methods = [Laplace(), general] if sharp.can_search(situation) else [general]
        return [each for method in methods for each in method.criteria(rng, situation)]

    def objective(
        self, rng: np.random.Generator, situation: Situation
    ) -> Callable[[Array, int], Array]:
        several = situation.samples_vectors
        least = len(situation.members) * (2 if several else 1)
        most = _MOST_SEARCH_PARTICLES * situation.work / np.sqrt(situation.cost * least)
        most = min(most, situation.largest_draw or most)
        # With several outputs the noise comes from the outcomes, which particles do not cure.
        size = CHUNK if several or situation.cost > 16 else 2 * CHUNK

        size *= 4 if situation.utility else 1
        strata = STRATA // 2 if least == 1 else STRATA

        beyond: ImportanceMeter | None = None  # ranks designs above the particles' ceiling

        is_quick = suits(situation.members[0]) and not (situation.utility or several)

        def values(designs: Array, repeats: int) -> Array:
            nonlocal size, situation, beyond, is_quick
            if is_quick:
                merit, correction = glimpse(
                    rng, situation.members[0], situation.resample, designs, 2 * repeats
                )
                if (
                    np.isfinite(merit).all()
                    and correction.mean(0)[merit.sum(0).argmax()] < _CEILING
                ):
                    return np.asarray(merit.reshape(repeats, 2, -1).mean(axis=1))
                is_quick = False
            while True:
                count = least * repeats
                figures = _replicates(
                    rng, situation, situation.resample, designs, size, count, CHUNK, strata
                )
                mean = Replicate(*figures.mean(axis=0))
                # A bias that all good designs share does not change which is best. But too few
                # particles blur a covariance most at the best designs, so there any bias counts.
                bias = (
                    4 * mean.correction.max()
                    if situation.utility
                    else mean.correction[mean.merit.argmax()]
                )
                if bias > 2 * _CEILING and 2 * size <= most:
                    size *= 4 if 4 * size <= most else 2
                elif situation.utility and bias > 8 * _CEILING:
                    warnings.warn(
                        f"Some designs leave a posterior too narrow to measure its "
                        f"{situation.utility.name} with {size:,} particles, so designs are ranked "
                        "by information instead.",
                        LindleyWarning,
                        stacklevel=2,
                    )
                    situation = replace(situation, utility=None)
                else:
                    break
            merits: Array = figures[:, 1].reshape(repeats, least, -1).mean(axis=1)
            if beyond is None and bias > 8 * _CEILING and sharp.can_search(situation):
                beyond = ImportanceMeter(situation, None, 2 * GROUP, upper=False)
                beyond.search_outer = STRATA
                beyond.prepare(rng, designs[[mean.merit.argmax()]], searching=True)
            return (
                merits
                if beyond is None
                else np.maximum(merits, beyond.values(rng, designs, repeats))
            )

        return values


def _sharpened(
    rng: np.random.Generator,
    situation: Situation,
    designs: Array,
    found: Array,
    method: str,
    tolerance: float,
) -> Estimate:
    """`found` holds values, errors and bounds. A proposal's replace those that it narrows."""
    methods = np.full(len(designs), method, object)

    def doubt(figures: Array) -> Array:
        """The bracket's width, or a standard error that is as troubling."""
        value, stderr, lower, upper = figures
        width = np.minimum(
            upper - lower, 3 * (value - lower)
        )  # one far outcome can inflate `upper`
        # A proposal cannot cure an ensemble's disagreement, and would cost too much with latents.
        noise = stderr * (len(situation.members) == 1 and situation.members[0].cost == 1)
        return np.asarray(np.maximum(width, noise * _CEILING / (4 * tolerance)))

    hard = doubt(found) > _CEILING / min(situation.work, 1)
    for name, worthwhile, meter in sharp.proposals(rng, situation) if hard.any() else ():
        if len(wide := np.flatnonzero(doubt(found) > worthwhile)):
            meter.prepare(rng, designs[wide], searching=False)
        for index in wide:
            rival = float(doubt(found[:, index]))
            closer = sharp.bracket(rng, meter, designs[index], tolerance, rival)
            if closer is not None and doubt(closer) < rival:
                found[:, index], methods[index] = closer, name
    notes = (
        "The EIG is near or above the ceiling of what can be measured here: rely on .lower, not "
        "on .value. effort='thorough' raises the ceiling.",
    ) * bool((found[0] - found[2] > 2.5 * _CEILING).any())
    value, stderr, lower, upper = found
    return Estimate(value, stderr, lower, upper, ", ".join(dict.fromkeys(methods)), notes=notes)


def _replicates(
    rng: np.random.Generator,
    situation: Situation,
    draw: Draw,
    designs: Array,
    size: int,
    count: int,
    pool: int,
    strata: int = STRATA,
) -> Array:
    """(count, fields, designs). Members take turns; each replicate has `size` new particles."""
    members = situation.members
    figures: list[Array] = []
    thinning = _thinning(situation) if draw is situation.draw else 1
    at_once = max(2, 2**17 // size // thinning)  # bounds the memory that particles take
    for start in range(0, count, at_once):
        indices = range(start, min(start + at_once, count))
        if draw is situation.draw and not situation.largest_draw:
            particles = np.split(draw(rng, size * thinning * len(indices)), len(indices))
            if thinning > 1:
                offsets = rng.integers(thinning, size=size) + thinning * np.arange(size)
                particles = [np.sort(each, axis=0)[offsets] for each in particles]
        else:  # one draw for each replicate, so that none holds a particle twice or two beliefs
            particles = [draw(rng, size) for _ in indices]
        experiments = [members[index % len(members)] for index in indices]
        seeds = rng.integers(2**63, size=len(indices))
        # An odd replicate out would leave a core idle, so then each is halved by design.
        halves = np.array_split(designs, 2 if len(indices) % 2 and len(designs) > 1 else 1)
        tasks = [
            (*each, half)
            for each in zip(seeds, experiments, particles, strict=True)
            for half in halves
        ]
        results = across_cores(
            lambda task: replicate(*task, pool, strata, situation.utility), tasks
        )
        figures += np.split(np.concatenate(results, axis=1), len(indices), axis=1)
    found = np.array(figures)
    # Thinned particles are biased as all those drawn would be, until few fall in a posterior.
    excess = found[:, 2] * (1 - 1 / thinning) * np.exp(-3 * found[:, 2])
    found[:, :3] -= excess[:, None]
    return found


def _thinning(situation: Situation) -> int:
    """One parameter can be sorted. A draw from each stratum then does the work of all in it."""
    single = situation.density.prior.layout.size == 1 and not situation.largest_draw
    return (
        _THINNING
        if single and situation.members[0].support() is not None and not situation.utility
        else 1
    )


def _sufficient_sizes(
    rng: np.random.Generator,
    situation: Situation,
    designs: Array,
    correction: float,
    most: float,
) -> Array:
    """For each design, the particles at which the correction for bias is at most `correction`."""
    size = fewest = (
        CHUNK if _thinning(situation) > 1 or most < _FEWEST_PARTICLES else _FEWEST_PARTICLES
    )
    sizes, unsettled = np.full(len(designs), size), np.arange(len(designs))
    while len(unsettled) and 2 * size <= most:
        figures = _replicates(rng, situation, situation.draw, designs[unsettled], size, 2, fewest)
        excess = Replicate(*figures.mean(axis=0)).correction / correction
        unsettled, excess = unsettled[excess > 1], excess[excess > 1]
        size *= 4 if len(excess) and excess.min() > 2 and 4 * size <= most else 2
        sizes[unsettled] = size
    return sizes


def _averaged(
    rng: np.random.Generator,
    situation: Situation,
    designs: Array,
    size: int,
    tolerance: float,
    affordable: float,
) -> Array:
    """The mean of each field of a replicate, and then the value's standard error."""
    members = len(situation.members)
    figures, wanted = (
        np.empty((0, len(Replicate._fields), len(designs))),
        min(_FEWEST_REPLICATES * min(situation.work, 1), affordable),
    )
    for _ in range(2):  # the first replicates show how many more are needed
        count = members * max(
            int(np.ceil((wanted - len(figures)) / members)), 0 if len(figures) else 2
        )
        if count:
            more = _replicates(rng, situation, situation.draw, designs, size, count, size)
            figures = np.concatenate([figures, more])
        by_member = figures[:, 0].reshape(-1, members, len(designs))
        variance = by_member.var(axis=0, ddof=1).mean(axis=0)
        # Information has a natural unit; for other utilities the tolerance is a share of the value.
        unit = 2 * np.abs(figures[:, 0].mean(axis=0)) + 1e-150 if situation.utility else 1
        wanted = min(np.quantile(variance / unit**2, 0.9) / tolerance**2, affordable)
    squared_error = variance / len(figures)
    if members > 1:
        # Members share most of their runs, so their spread is not divided by their number.
        squared_error += np.maximum(by_member.mean(0).var(0, ddof=1) - variance / len(by_member), 0)
    return np.vstack([figures.mean(axis=0), np.sqrt(squared_error)])
