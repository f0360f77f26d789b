"""The side of questplus and of bayesdesign. It runs in the peers' environment, and prints JSON."""

import json
import sys
import time

import numpy as np


def questplus(truths, rounds):
    """Seconds a round, and each study's posterior mean of the threshold."""
    import questplus

    rng, seconds, means = np.random.default_rng(0), 0, []
    for threshold, slope, lapse in truths:
        study = questplus.QuestPlus(
            stim_domain={"intensity": np.arange(-40.0, 1)},
            param_domain={
                "threshold": np.arange(-40.0, 1),
                "slope": np.linspace(2, 5, 7),
                "lower_asymptote": [0.5],
                "lapse_rate": np.linspace(0, 0.04, 5),
            },
            outcome_domain={"response": ["Yes", "No"]},
            func="weibull",
            stim_scale="dB",
        )
        began = time.perf_counter()
        for _ in range(rounds):
            design = study.next_stim
            missed = np.exp(-(10 ** (slope * (design["intensity"] - threshold) / 20)))
            is_right = rng.random() < 1 - lapse - (0.5 - lapse) * missed
            study.update(stim=design, outcome={"response": "Yes" if is_right else "No"})
        seconds += time.perf_counter() - began
        means.append(float(study.param_estimate["threshold"]))
    return seconds / rounds / len(truths), means


def bayesdesign(times, sizes):
    """For each number of cells along a parameter and the outcome: cold, warm and the curve."""
    import jax.numpy as jnp
    from bed.design import ExperimentDesigner
    from bed.grid import Grid

    def likelihood(parameters, features, designs):
        wave = jnp.sin(parameters.frequency * (designs.time - parameters.offset))
        return jnp.exp(-(((features.y - parameters.amplitude * wave) / 0.1) ** 2) / 2)

    results = []
    for cells, outcomes in sizes:
        middles, seconds = (np.arange(cells) + 0.5) / cells, []
        parameters = Grid(
            amplitude=0.5 + middles, frequency=0.2 + 1.8 * middles, offset=middles - 0.5
        )
        grids = parameters, Grid(y=np.linspace(-2, 2, outcomes)), Grid(time=np.array(times))
        designer = ExperimentDesigner(*grids, likelihood, design_chunk_size=1)
        for _ in range(3):
            began = time.perf_counter()
            designer.calculateEIG(np.full(parameters.shape, cells**-3.0))
            curve = (np.asarray(designer.EIG) * np.log(2)).tolist()
            seconds.append(time.perf_counter() - began)
        results.append([seconds[0], min(seconds[1:]), curve])
    return results


if __name__ == "__main__":
    name, *task = json.loads(sys.argv[1])
    print(json.dumps({"questplus": questplus, "bayesdesign": bayesdesign}[name](*task)))
