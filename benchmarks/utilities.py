"""Four-round studies by synthetic likelihood and ABC under each utility, against exact values.

python -m benchmarks.utilities
"""

import itertools
import warnings

import numpy as np

import lindley as ly
from benchmarks.sir import ExactSir, moments
from lindley.search import Bayesian
from tests import exact

MODELS = {"death": ly.problems.death(black_box=True), "sir": ly.problems.sir()}
TIMES = {"death": np.arange(1, 41) / 10, "sir": [0.1, 0.2, 0.3, 0.4, 0.5, 0.7, 1, 1.5, 2, 3]}


def played(problem, surrogate, utility):
    model = MODELS[problem]
    study = ly.Study(model, surrogate=surrogate, utility=utility, search=Bayesian(8))
    first = study.plan()
    for round_ in range(4):
        design = study.ask()
        study.tell(design, ly.simulate(model, ly.problems.TRUTHS[problem], design, seed=round_))
    return first, study


def main():
    warnings.simplefilter("ignore", ly.LindleyWarning)
    cases = itertools.product(
        MODELS, ["synthetic", "abc"], ["information", "precision", "variance"]
    )
    results = {case: played(*case) for case in cases}
    told = [study.observations["time"] for case, (_, study) in results.items() if case[0] == "sir"]
    sir = ExactSir([*TIMES["sir"], *itertools.chain(*told)])
    print("Model | Surrogate | Utility | Time | Estimate | Exact | Best | Mean off by | Sd ratio")
    for (problem, surrogate, utility), (first, study) in results.items():
        seen, utilities = (
            study.observations,
            exact.death_utilities if problem == "death" else sir.utilities,
        )
        if problem == "death":
            rates, weights = exact.death_posterior(seen["time"], seen["y"])
            mean, std = moments(rates[:, None], weights)
        else:
            mean, std = moments(sir.values, sir.posterior(seen))
        shifts = (list(study.posterior.mean().values()) - mean) / std
        ratios = list(study.posterior.std().values()) / std
        times = [first.design["time"], *TIMES[problem]]
        values = [utilities(time)[utility] for time in times]
        best = min(values) if utility == "variance" else max(values)
        figures = [f"{each:.3g}" for each in (times[0], first.eig.value, values[0], best)]
        errors = f"{np.abs(shifts).max():.2f} sd", ", ".join(f"{each:.2f}" for each in ratios)
        print(problem, surrogate, utility, *figures, *errors, sep=" | ")


if __name__ == "__main__":
    main()
