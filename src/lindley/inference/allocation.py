"""How many simulator runs to spend, and where."""

from dataclasses import dataclass

import numpy as np

from lindley.arrays import Array
from lindley.belief.smc import DefensiveProposal
from lindley.search.sampling import latin_hypercube, perturb
from lindley.simulation.runner import PILOT
from lindley.spaces.constraint import FeasibleSet
from lindley.spaces.variables import Schedule
from lindley.surrogates.ensemble import REPLICATE_SPACING

_DEFAULT_RUNS = 20_000  # for each round, which trades the simulator's time against the fit
TRIAL_RUNS = 8
"""These runs try a design outside the design space, before its observation is stored."""
PROBE_RUNS = 8
"""These runs are made where the posterior lies, and are replayed to notice an edit there."""
OVERHEAD = TRIAL_RUNS + 2 * PROBE_RUNS + PILOT
"""A round may spend so many on those, and on replaying the pilot and the probes before a tell."""
_MOST_STAGES = 4  # of one refit, each of which gets at least this share of the usual runs
_MOST_INITIAL = 4  # times the usual runs, which a design space of four dimensions reaches

# A design's chance of more runs falls by a factor of e when its value is this share below the
# best. A smaller share spends more on the leader, and risks neglecting a design that is better.
_CLOSE_TO_BEST = 0.07
# Designs are perturbed at scales between these shares of their range. The fine ones sharpen the
# surrogate at the design itself, and the wide ones cover where the next design may be.
_BEST_SCALES, _OBSERVED_SCALES = (0.01, 0.15), (0.003, 0.2)
# These shares of a refit's runs go to the newest designs told, to all those told, and near them.
# They trade the posterior's accuracy against the next search, which gets the rest.
_OBSERVED_SHARES = 0.35, 0.25, 0.2
_HALVINGS = 3  # towards the constraint's boundary: a run must be allowed, but need not lie on it
# In this share of schedules, one interval is scaled by the square of a uniform number from this
# range. A negative number counts as zero, so a third of those intervals close altogether.
_CLOSE_TIMES_SHARE, _CLOSE_TIMES_RANGE = 0.25, (-0.3, 0.6)


@dataclass(frozen=True)
class SimulationBudget:
    """A budget divides the runs between the first plan and the refit after each observation.

    The first round pays for both the plan and the refit after its outcome.
    """

    budget: int | None
    work: float
    sequential: bool
    dimension: int  # of the designs that the runs must cover

    @property
    def initial(self) -> int:
        if self.budget is None:
            # A search finds a surrogate's flattering errors, and a larger space has more of them.
            return int(self._usual * np.clip(self.dimension**2 / 4, 1, _MOST_INITIAL))
        return self.budget * 4 // 5 if self.sequential else self.budget

    def stages(self, round_: int) -> list[int]:
        """Return the runs for each stage of a refit, which may stop after any of them."""
        total = self._usual if self.budget is None else self.budget
        if self.budget is not None and round_ == 0:
            total -= self.initial
        total -= OVERHEAD
        size = max(self._usual, self.budget or 0) // _MOST_STAGES
        count = max(1, min(round(total / size), _MOST_STAGES))
        return [total // count] * count

    @property
    def _usual(self) -> int:
        return int(_DEFAULT_RUNS * self.work)


def with_replicates(first: int, parameters: Array, designs: Array) -> tuple[Array, Array]:
    """Repeat some inputs, in the places where the surrogate's assessment looks for them."""
    rows = np.arange(len(designs))
    rows[1:] -= (first + rows[1:]) % REPLICATE_SPACING == 1
    return parameters[rows], designs[rows]


def space_filling(rng: np.random.Generator, feasible: FeasibleSet, count: int) -> Array:
    """Draw allowed designs from a Latin hypercube (McKay, Beckman and Conover, 1979)."""
    return _allowed(rng, feasible, latin_hypercube(rng, count, feasible.space.size))


def near_best(
    rng: np.random.Generator, feasible: FeasibleSet, points: Array, values: Array, count: int
) -> Array:
    """Draw designs near those `points` of the unit cube whose `values` come close to the best."""
    temperature = min(_CLOSE_TO_BEST * abs(values.max()), (values.max() - np.median(values)) / 2)
    weights = np.exp((values - values.max()) / (temperature + 1e-9))
    chosen = points[rng.choice(len(points), size=count, p=weights / weights.sum())]
    nearby = perturb(rng, chosen.reshape(-1, feasible.space.size), count, *_BEST_SCALES)
    return _allowed(rng, feasible, nearby)


def near_observed(
    rng: np.random.Generator, feasible: FeasibleSet, told: Array, new: int, count: int
) -> Array:
    """Draw mostly the designs that the posterior rests on, and the rest where the next may be."""
    newest, older, near = (int(share * count) for share in _OBSERVED_SHARES)
    parts = [rng.choice(told[-new:], newest), rng.choice(told, older)]
    nearby = perturb(rng, feasible.space.to_unit(told), near, *_OBSERVED_SCALES)
    parts.append(_allowed(rng, feasible, nearby))
    parts.append(space_filling(rng, feasible, count - newest - older - near))
    return rng.permutation(np.vstack(parts))


def within_support(rng: np.random.Generator, proposal: DefensiveProposal, count: int) -> Array:
    """Draw parameters that the prior finds plausible. A simulator is never handed any others."""
    found: list[Array] = []
    while sum(map(len, found)) < count:
        points = proposal.draw(rng, 2 * count)
        found.append(points.values[points.log_prior > proposal.min_log_prior])
    return np.vstack(found)[:count]


def _allowed(rng: np.random.Generator, feasible: FeasibleSet, points: Array) -> Array:
    """Turn points into designs that the constraint allows, since a simulator may fail at others."""
    space, points = feasible.space, feasible.space.in_order(points)
    # One interval closes up in some schedules. A search goes there, but even draws never do.
    for name, variable in space.variables.items():
        if isinstance(variable, Schedule) and variable.n > 1:
            rows = np.flatnonzero(rng.random(len(points)) < _CLOSE_TIMES_SHARE)
            later = space.layout.slices[name].start + rng.integers(1, variable.n, len(rows))
            kept = np.maximum(rng.uniform(*_CLOSE_TIMES_RANGE, len(rows)), 0) ** 2
            interval = points[rows, later] - points[rows, later - 1]
            points[rows, later] -= (1 - kept) * interval
    return space.from_unit(feasible.project(points, halvings=_HALVINGS))
