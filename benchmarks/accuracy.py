"""Errors against exact values, over seeds that the tests do not use.

python -m benchmarks.accuracy [curves] [designs] [zoo] [unseen]
"""

import numpy as np

import lindley as ly
from benchmarks import unseen
from benchmarks.tools import run_parts
from tests import exact, zoo

FIRST_SEED = 1000


def model_of(problem, black_box=True):
    return (
        ly.problems.sir()
        if problem == "sir"
        else getattr(ly.problems, problem)(black_box=black_box)
    )


def seeds(count):
    return range(FIRST_SEED, FIRST_SEED + count)


def curves():
    for problem, black_box in [
        ("linear", False),
        ("death", False),
        ("linear", True),
        ("death", True),
        ("sir", True),
    ]:
        designs, values = exact.curve(problem, 0.2 if black_box and problem != "linear" else 0)
        model = model_of(problem, black_box)
        estimates = [ly.eig(model, designs, seed=seed) for seed in seeds(5)]
        misses = np.array([each.value - values for each in estimates])
        stated = np.sqrt(np.mean([each.stderr**2 for each in estimates]))
        print(
            f"{problem}, {'black box' if black_box else 'likelihood'}: worst error "
            f"{np.abs(misses).max():.3f}, rms {np.sqrt(np.mean(misses**2)):.4f}, "
            f"stated {stated:.4f}",
            flush=True,
        )


def designs():
    for budget, count in [(20_000, 5), (2000, 20)]:
        for problem in ("linear", "death", "sir"):
            model = model_of(problem)
            chosen = [ly.Study(model, budget=budget, seed=seed).ask() for seed in seeds(count)]
            shares = np.array([exact.efficiency(problem, design) for design in chosen])
            print(
                f"{problem}, budget {budget}: median {np.median(shares):.1%}, worst "
                f"{shares.min():.1%}, {(shares >= 0.97).sum()} of {count} reach 97%",
                flush=True,
            )


def report(cases):
    for name, make in cases.items():
        model, settings, answer = make()
        estimate = ly.eig(model, [{"x": x} for x in settings], seed=FIRST_SEED)
        worst = np.abs(estimate.value - [answer(x) for x in settings]).max()
        best = max(map(answer, model.space.from_unit(np.linspace(0, 1, 21))))
        share = answer(ly.Study(model, seed=FIRST_SEED).ask()["x"]) / best
        print(
            f"{name}: worst error {worst:.3f}, stated {estimate.stderr.max():.3f}, "
            f"design {min(share, 1):.1%}",
            flush=True,
        )


PARTS = {
    "curves": curves,
    "designs": designs,
    "zoo": lambda: report(zoo.CASES),
    "unseen": lambda: report(unseen.CASES),
}

if __name__ == "__main__":
    run_parts(**PARTS)
