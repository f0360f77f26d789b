"""Exact utilities and posteriors of the SIR model, from its Markov chain."""

import numpy as np

from tests import exact
from tests.reference.make_exact import sir_laws


class ExactSir:
    """The laws at the given times, on 28 by 28 quadrature nodes. It takes about a minute."""

    def __init__(self, times):
        self._steps = sorted({max(1, round(time / 0.01)) for time in times})
        self.values, self._weights, self._index, self._laws = sir_laws(self._steps, nodes=28)

    def utilities(self, time):
        return exact.utilities(self.values, self._weights, self._law(time))

    def posterior(self, seen):
        """The probability of each node, given a study's observations."""
        weights = self._weights.copy()
        for time, susceptible, infected in seen[["time", "y[0]", "y[1]"]].itertuples(index=False):
            weights *= (
                self._law(time)[:, self._index[susceptible, infected]] if time >= 0.005 else 1
            )
        return weights / weights.sum()

    def _law(self, time):
        return self._laws[self._steps.index(max(1, round(time / 0.01)))]


def moments(values, weights):
    return np.array([exact.moments(column, weights) for column in values.T]).T
