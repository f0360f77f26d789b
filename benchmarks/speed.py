"""Whole studies, each timed in a fresh process. Run with nothing else on the machine.

python -m benchmarks.speed
"""

import json
import resource
import subprocess
import sys
import time

# Problem, how the model is given, rounds.
STUDIES = [
    ("death", "likelihood", 50),
    ("linear", "likelihood", 50),
    ("death", "plain", 4),
    ("linear", "vectorised", 4),
    ("sir", "vectorised", 4),
]


def child(problem, form, rounds, began):
    import numpy as np
    import numpyro.distributions as dist

    import lindley as ly

    if form == "plain":
        model = ly.Model(
            {"rate": dist.TruncatedNormal(1.0, 1.0, low=0.0)},
            {"time": ly.Real(0, 4)},
            simulator=lambda rate, time, rng: rng.binomial(50, -np.expm1(-rate * time)),
        )
    else:
        options = {} if problem == "sir" else {"black_box": form != "likelihood"}
        model = getattr(ly.problems, problem)(**options)
    study = ly.Study(model)
    design = study.ask()
    first, later = time.time() - began, []
    for round_ in range(rounds):
        outcome = ly.simulate(model, ly.problems.TRUTHS[problem], design, seed=round_)
        start = time.perf_counter()
        study.tell(design, outcome)
        if round_ < rounds - 1:
            design = study.ask()
            later.append(time.perf_counter() - start)
    study.posterior.mean()
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(json.dumps([first, float(np.median(later)), max(later), memory]))


def main():
    for problem, form, rounds in STUDIES:
        began = time.time()
        task = json.dumps([problem, form, rounds, began])
        command = [sys.executable, "-m", "benchmarks.speed", task]
        output = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
        first, median, worst, memory = json.loads(output)
        print(
            f"{problem}, {form}: first ask {first:.1f} s from a cold start; later rounds "
            f"{median * 1e3:,.0f} ms (worst {worst * 1e3:,.0f}); {rounds} rounds as a process "
            f"{time.time() - began:.1f} s; {memory:.0f} MB",
            flush=True,
        )


if __name__ == "__main__":
    child(*json.loads(sys.argv[1])) if len(sys.argv) > 1 else main()
