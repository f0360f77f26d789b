"""The bias of nested estimates and of their gradients, and designs found by gradients.

python -m benchmarks.gradients [rates] [designs]
"""

import subprocess
import sys
import time
import warnings

import numpy as np

import lindley as ly
from lindley.estimators import MLMC, NMC
from tests.models import gaussian_eig, linear_gaussian


def rates(d=2.0):
    """MLMC(inner=16) takes 71 inner draws on average."""
    warnings.simplefilter("ignore", ly.LindleyWarning)
    model = linear_gaussian()
    for estimator in [*(NMC(2048, inner) for inner in (71, 142, 284, 568)), MLMC(2048, 16)]:
        seeds = 60 if isinstance(estimator, MLMC) else 800
        values = [ly.eig(model, {"d": d}, estimator=estimator, seed=s).value for s in range(seeds)]
        slopes = []

        class Probe:
            def maximize(self, rng, landscape, slopes=slopes):
                slopes.extend(landscape.slopes()[0].gradients(np.full((2000, 1), d)).ravel())
                return np.zeros(1)

        ly.Study(model, estimator=estimator, search=Probe()).ask()
        misses = np.array(values) - gaussian_eig(d), np.array(slopes) - d / (1 + d * d)
        value, slope = (f"{x.mean():+.4f} ± {x.std() / len(x) ** 0.5:.4f}" for x in misses)
        print(f"{estimator}: bias of the value {value}, of the gradient {slope}", flush=True)


def designs():
    for problem in ("goda", "pk", "regression"):
        subprocess.run([sys.executable, "-m", "benchmarks.gradients", problem], check=True)


def seeds_of(problem):
    """The first includes compiling."""
    model = ly.problems.pk(15) if problem == "pk" else getattr(ly.problems, problem)()
    for seed in range(2 if problem == "regression" else 3):
        began = time.perf_counter()
        plan = ly.optimize(model, seed=seed)
        print(
            f"{problem}: {time.perf_counter() - began:.1f} s, {plan.eig}, between "
            f"{plan.eig.lower:.3f} and {plan.eig.upper:.3f}",
            plan.design if problem == "goda" else "",
            flush=True,
        )


if __name__ == "__main__":
    for part in sys.argv[1:] or ["rates", "designs"]:
        globals()[part]() if part in ("rates", "designs") else seeds_of(part)
