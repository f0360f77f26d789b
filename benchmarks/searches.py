"""How close each search comes to the best design, by the exact EIG of what it picks.

python -m benchmarks.searches [bayesian] [series]
"""

import time

import numpy as np

import lindley as ly
from benchmarks.tools import run_parts
from lindley.search import Bayesian, Random
from tests import exact
from tests.reference.make_exact import death_series

BEST_SERIES = exact.EXACT["death_series_best"][-1]["eig"]


def chosen(model, count, **options):
    return [ly.Study(model, seed=seed, **options).ask() for seed in range(1000, 1000 + count)]


def bayesian():
    shares = [
        exact.efficiency("death", each)
        for each in chosen(ly.problems.death(), 10, search=Bayesian(20))
    ]
    print(f"death, 20 evaluations: worst of 10 seeds {min(shares):.2%}", flush=True)
    for search in (Bayesian(40), Random(40)):
        designs = chosen(ly.problems.death_series(), 11, search=search)
        regrets = [BEST_SERIES - death_series(each["times"]) for each in designs]
        print(
            f"four times, {search}: median regret of 11 seeds {np.median(regrets):.4f}", flush=True
        )


def series():
    for black_box in (False, True):
        began = time.perf_counter()
        designs = chosen(ly.problems.death_series(black_box=black_box), 5)
        seconds = (time.perf_counter() - began) / 5
        values = np.round([death_series(each["times"]) for each in designs], 3)
        label = "black box" if black_box else "likelihood"
        print(f"four times, {label}: {values}, {seconds:.0f} s each", flush=True)


PARTS = {"bayesian": bayesian, "series": series}

if __name__ == "__main__":
    run_parts(**PARTS)
