"""Alarms on right and wrong models, the allowance for outliers, and active learning's speed.

python -m benchmarks.real [alarms] [outliers] [active]
"""

import time
import tracemalloc

import numpy as np

import lindley as ly
from benchmarks.tools import run_parts
from tests.models import death, linear_gaussian


def played(model, outcome, seed, **options):
    study = ly.Study(model, seed=seed, effort="realtime", **options)
    for _ in range(20):
        design = study.ask()
        study.tell(design, outcome(**design))
    return study


def alarms(studies=100):
    rng, linear = np.random.default_rng(0), ly.problems.linear()

    def line(noise):
        intercept, slope = rng.normal(0, 5, 2)
        return linear, lambda height: rng.normal(intercept + slope * height, noise)

    def counts():
        rate = death().prior.draw(rng, 1).values[0, 0]
        return death(), lambda time: rng.binomial(50, -np.expm1(-rate * time))

    worlds = {
        "linear": lambda: line(1),
        "death": counts,
        "linear, twice the noise": lambda: line(2),
    }
    for name, world in worlds.items():
        codes = [each.code for seed in range(studies) for each in played(*world(), seed).check()]
        print(
            f"{name}, {studies} studies:",
            {code: codes.count(code) for code in set(codes)},
            flush=True,
        )


def outliers(studies=40):
    """A tenth of the outcomes have twenty times the stated noise."""
    for wrong, share in (0.1, 0), (0.1, 0.05), (0, 0), (0, 0.05):
        misses, covered = [], 0
        for seed in range(studies):
            rng = np.random.default_rng(seed)
            theta = rng.normal()

            def outcome(d, rng=rng, theta=theta, wrong=wrong):
                return rng.normal(d * theta, 20 if rng.random() < wrong else 1)

            posterior = played(linear_gaussian(high=1), outcome, seed, outliers=share).posterior
            low, high = posterior.interval()["theta"]
            misses.append(posterior.mean()["theta"] - theta)
            covered += low < theta < high
        error = np.sqrt(np.mean(np.square(misses)))
        print(
            f"{wrong:.0%} stray, outliers={share}: error {error:.2f}, {covered} of {studies} "
            "covered",
            flush=True,
        )


def active():
    rng = np.random.default_rng(0)
    for score, shapes in (ly.active.bald, [(10**5, 10)]), (ly.active.epig, [(10**4, 2), (1000, 2)]):
        draws = [rng.dirichlet(np.ones(classes), (items, 100)) for items, classes in shapes]
        tracemalloc.start()
        began = time.perf_counter()
        score(*draws)
        seconds, memory = time.perf_counter() - began, tracemalloc.get_traced_memory()[1] / 2**20
        tracemalloc.stop()
        print(f"{score.__name__}: {seconds:.2f} s, {memory:.0f} MB beyond the input")


if __name__ == "__main__":
    run_parts(alarms=alarms, outliers=outliers, active=active)
