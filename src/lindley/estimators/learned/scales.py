"""Closed-form fits that put one design's draws on a scale where little is left to learn."""

from typing import NamedTuple

import numpy as np

from lindley.arrays import Array
from lindley.surrogates.outputs import best_warp

_WARP_ROWS = 4096


class Warp(NamedTuple):
    """An arcsinh for each column, which all designs share."""

    pivot: Array
    knee: Array

    @staticmethod
    def fit(blocks: list[Array], whole: Array) -> "Warp":
        """The scale on which each design's block of rows is most nearly Gaussian."""
        blocks = blocks[:: -(-len(blocks) // 8)]
        count = min(_WARP_ROWS // len(blocks), *map(len, blocks))

        def residuals(warped: Array) -> Array:
            spreads = warped.reshape(-1, count).std(axis=1)
            varied = spreads[spreads > 0]
            return np.exp(np.log(varied).mean(keepdims=True)) if len(varied) else spreads

        columns = np.vstack([block[:count] for block in blocks]).T
        found = [best_warp(*each, residuals) for each in zip(columns, whole, strict=True)]
        return Warp(*np.array(found).reshape(-1, 2).T)

    def __call__(self, values: Array) -> Array:
        return np.asarray(np.arcsinh((values - self.pivot) / self.knee))

    def inverse(self, warped: Array) -> Array:
        return np.asarray(self.pivot + self.knee * np.sinh(np.clip(warped, -300, 300)))

    def slopes(self, values: Array) -> Array:
        return np.asarray(1 / np.hypot(values - self.pivot, self.knee))


class Whitening(NamedTuple):
    """Makes columns uncorrelated while each stays as near to itself as it can."""

    centre: Array
    spread: Array
    matrix: Array

    @staticmethod
    def fit(columns: Array) -> "Whitening":
        centre = columns.mean(axis=0)
        spread = np.where(np.ptp(columns, axis=0) > 0, columns.std(axis=0), np.inf)
        scaled = (columns - centre) / spread
        values, vectors = np.linalg.eigh(scaled.T @ scaled / len(scaled))
        gains = np.where(values > 1e-13, np.maximum(values, 1e-13) ** -0.5, 0)
        return Whitening(centre, spread, (vectors * gains) @ vectors.T)

    def __call__(self, columns: Array) -> Array:
        return np.asarray((columns - self.centre) / self.spread @ self.matrix)
