"""Posteriors of the death model against exact ones, over truths drawn from the prior.

python -m benchmarks.coverage [likelihood] [black-box] [long]
"""

import numpy as np
from scipy import stats

import lindley as ly
from benchmarks.tools import run_parts
from tests import exact


def report(label, model, studies, rounds, **options):
    truths = stats.truncnorm(-1, np.inf, 1, 1).rvs(studies, random_state=1000)
    rows = {round_: [] for round_ in rounds}
    for index, rate in enumerate(truths):
        study = ly.Study(model, seed=1000 + index, **options)
        for round_ in range(1, max(rounds) + 1):
            design = study.ask()
            study.tell(
                design, ly.simulate(model, {"rate": rate}, design, seed=100 * index + round_)
            )
            if round_ in rounds:
                rows[round_].append(compared(study, rate))
    for round_, figures in rows.items():
        shift, ratio, covered, exactly = np.array(figures).T
        print(
            f"{label}, {studies} studies, round {round_}: mean off by at most "
            f"{np.abs(shift).max():.2f} sd "
            f"(rms {np.sqrt(np.mean(shift**2)):.2f}), sd by {np.abs(ratio - 1).max():.0%}; "
            "95% intervals "
            f"cover {covered.sum():.0f}, and the exact posterior's {exactly.sum():.0f}",
            flush=True,
        )


def compared(study, truth):
    posterior, seen = study.posterior, study.observations
    rates, weights = exact.death_posterior(seen["time"], seen["y"])
    mean, std = exact.moments(rates, weights)
    low, high = posterior.interval(0.95)["rate"]
    shift, ratio = (posterior.mean()["rate"] - mean) / std, posterior.std()["rate"] / std
    return shift, ratio, low < truth < high, 0.025 < weights[rates < truth].sum() < 0.975


PARTS = {
    "likelihood": lambda: report("likelihood", ly.problems.death(), 400, [4]),
    "black-box": lambda: report("black box", ly.problems.death(black_box=True), 40, [4]),
    "long": lambda: report("black box", ly.problems.death(black_box=True), 5, [4, 20]),
}

if __name__ == "__main__":
    run_parts(**PARTS)
