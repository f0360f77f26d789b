"""Uncorrelated columns, from which a network learns fastest."""

from typing import NamedTuple

import numpy as np

from lindley.arrays import Array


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
