"""The default search: sweep the space, refine the best points, and race the finalists."""

from dataclasses import dataclass
from typing import final

import numpy as np

from lindley.arrays import Array
from lindley.search.protocol import Landscape
from lindley.search.sampling import around, spread

_FLAT = 1e-9
_NEGLIGIBLE = 0.002  # a share of the best value


@final
@dataclass(frozen=True)
class Auto:
    """Needs no gradients, and no smoothness beyond what noise allows it to use."""

    def maximize(self, rng: np.random.Generator, landscape: Landscape) -> Array:
        points, values = _sweep(rng, landscape)
        finalists = _refine(rng, landscape, points, values)
        return _race(landscape, finalists)


def _sweep(rng: np.random.Generator, landscape: Landscape) -> tuple[Array, Array]:
    dimension, landmarks = landscape.dimension, landscape.landmarks[-4:]
    count = int(min(32 * dimension**1.5, 512) * np.sqrt(landscape.work))
    steps = np.abs(np.diff(landmarks, axis=0)).max(axis=1)
    finest = min(steps[steps > 0].min(initial=1) / 4, 0.01)
    for _ in range(3):
        points = spread(rng, count, dimension)
        if len(landmarks):
            # As a posterior shrinks, so does the region of useful designs around the last ones.
            points = np.vstack(
                [points, landmarks[-1:], around(rng, landmarks, count // 2 - 1, finest, 0.2)]
            )
        points = landscape.canonical(points)
        values = landscape(points)
        if np.ptp(values) > _FLAT:
            break
        count, finest = count * 4, finest / 8  # all alike: the peak, if there is one, is narrow
    return points, values


def _refine(rng: np.random.Generator, landscape: Landscape, points: Array, values: Array) -> Array:
    """Evolve a few parents. Each generation scores them afresh, so no lucky value lasts."""
    dimension = landscape.dimension
    brood = 16 if dimension == 1 else 32
    generations = int(min(2 + 3 * (dimension - 1), 60) * np.sqrt(landscape.work))
    parents = _best_distinct(landscape, points, values, 4)
    runners_up, centres = _best_distinct(landscape, points, values, 6), []
    # The nearest point that was clearly worse bounds the size of the peak.
    worse = points[values < values.max() / 2]
    reach = np.abs(worse - parents[0]).max(axis=1).min(initial=1)
    widest = np.clip(reach, 1e-12, 0.1 if dimension == 1 else 0.4)
    for generation in range(generations):
        progress = generation / generations
        scale = widest * 0.2**progress
        children = around(rng, parents, brood - len(parents) - 1, scale / 10, scale)
        points = landscape.canonical(np.vstack([parents, parents.mean(axis=0), children]))
        values = landscape(points, 1 if progress < 0.6 else 2)
        parents = _best_distinct(landscape, points, values, 4)
        if progress >= 0.5:
            centres.append(parents.mean(axis=0))
    for _ in range(3):  # a peak too sharp for the scales above still has parents on its flanks
        if dimension > 2 or np.sort(values)[-4:][0] > values.max() - 5 * _NEGLIGIBLE * abs(
            values.max()
        ):
            break
        scale = np.ptp(parents, axis=0).max() / 2 + 1e-15
        points = landscape.canonical(
            np.vstack([parents, around(rng, parents[:1], 12, scale / 4, scale)])
        )
        values = landscape(points)
        parents = _best_distinct(landscape, points, values, 4)
    # Noise scatters parents about the peak, so their mean is nearer to it than they are.
    late = np.array(centres or parents)
    on_faces = np.where(np.abs(parents[0] - 0.5) > 0.47, parents[0].round(), parents[0])
    return np.vstack([on_faces, late.mean(axis=0), late[-1], parents[:3], runners_up])


def _race(landscape: Landscape, points: Array) -> Array:
    """Repeat until no rival can be better than the leader by enough to matter."""
    points = _best_distinct(landscape, points, np.zeros(len(points)), len(points))
    most = (24 if landscape.dimension == 1 else 96) * landscape.work
    values = np.zeros((1, 1)) if len(points) == 1 else landscape.samples(points, 3)
    while True:
        leader = values.mean(axis=0).argmax()
        if len(points) == 1 or len(values) >= most:
            return np.asarray(points[leader])
        leads = values - values[:, [leader]]
        hope = leads.mean(axis=0) + 2.5 * leads.std(axis=0, ddof=1) / np.sqrt(len(leads))
        kept = hope > _NEGLIGIBLE * abs(values[:, leader].mean()) + _FLAT
        kept[leader] = True
        points, values = points[kept], values[:, kept]
        if len(points) > 1:
            values = np.vstack([values, landscape.samples(points, len(values))])


def _best_distinct(landscape: Landscape, points: Array, values: Array, count: int) -> Array:
    ranked = points[np.argsort(-values, kind="stable")]
    _, first = np.unique(landscape.space.from_unit(ranked), axis=0, return_index=True)
    return ranked[np.sort(first)[:count]]
