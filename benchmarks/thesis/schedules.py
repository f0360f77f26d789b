"""Table 5.1: several counts planned together."""

import numpy as np
from matplotlib.figure import Figure

import lindley as ly
from tests.reference.make_exact import death_series

THESIS = [2.23, 3.40, 3.72, 3.99]


def figures(full):
    figure = Figure(figsize=(7, 3), layout="constrained")
    axes = figure.subplots()
    plans = {"thesis": THESIS}
    for count in (4, 3, 2):
        plans[f"{count} counts"] = ly.Study(ly.problems.death_series(count)).ask()["times"]
    for label, times in plans.items():
        axes.plot(times, [f"{label}: {death_series(times):.3f} nats"] * len(times), "o-")
        print(f"one population, {label}: {np.round(times, 2)}, exact EIG {death_series(times):.3f}")
    axes.set(xlabel="time", xlim=(0, 4.1), title="Counts of one population")

    model = ly.problems.death()
    study = ly.Study(model, horizon=4)
    for number in range(4):
        plan = study.plan()
        times = [each["time"] for each in (plan.design, *plan.later)]
        print(f"fresh populations, round {number + 1}: {np.round(times, 2)}")
        study.tell(plan.design, ly.simulate(model, {"rate": 1.5}, plan.design, seed=number))
    print(study.posterior)
    yield "schedules", figure
