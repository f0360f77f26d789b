"""The linear problem of the thesis's second chapter."""

import numpy as np
from matplotlib.figure import Figure

import lindley as ly
from lindley.search import Bayesian, Grid
from lindley.surrogates import LFIRE
from tests.reference import make_exact

MODEL, TRUTH = ly.problems.linear(), ly.problems.TRUTHS["linear"]


def exact_posterior(heights, outcomes):
    rows = np.column_stack([np.ones(len(heights)), heights])
    covariance = np.linalg.inv(np.eye(2) / 25 + rows.T @ rows)
    return covariance @ rows.T @ outcomes, covariance


def designed_against_random(axes):
    rng, rounds = np.random.default_rng(0), np.arange(1, 9)
    for label, studies in [("designed", 10), ("random", 200)]:
        gains = []
        for seed in range(studies):
            heights = rng.uniform(0, 12, len(rounds))
            if label == "designed":
                study = ly.Study(MODEL, seed=seed)
                for round_ in rounds:
                    design = study.ask()
                    study.tell(
                        design, ly.simulate(MODEL, TRUTH, design, seed=100 * seed + int(round_))
                    )
                heights = study.observations["height"]
            gains.append([make_exact.linear(heights[:count]) for count in rounds])
        axes.plot(rounds, np.mean(gains, axis=0), "o-", label=label)
        print(f"linear, {label}: {np.mean(gains, axis=0)[3]:.2f} nats after four rounds")
    axes.set(xlabel="round", ylabel="total information (nats)", title="Designed against random")


def lfire_against_exact(axes):
    study, design = ly.Study(MODEL, surrogate=LFIRE(features=4)), {"height": 5.0}
    outcome = ly.simulate(MODEL, TRUTH, design)
    study.tell(design, outcome)
    mean, covariance = exact_posterior([5.0], [outcome])
    posterior = study.posterior
    axes.scatter(*posterior.particles.values(), s=1500 * posterior.weights, label="LFIRE's weights")
    circle = np.array([np.cos(np.linspace(0, 2 * np.pi)), np.sin(np.linspace(0, 2 * np.pi))])
    axes.plot(
        *(mean[:, None] + 2.45 * np.linalg.cholesky(covariance) @ circle), "k", label="exact 95%"
    )
    axes.set(
        xlabel="intercept", ylabel="slope", ylim=(-3, 5), title="LFIRE against the exact posterior"
    )
    line = posterior.particles["intercept"] + 5 * posterior.particles["slope"]
    right = np.sqrt([1, 5] @ covariance @ [1, 5])
    ours = np.sqrt(np.cov(line, aweights=posterior.weights))
    print(f"linear, sd of the line at 5 km: LFIRE {ours:.2f}, exact {right:.2f}")


class Recorded:
    """A search that keeps what it scored."""

    def __init__(self, search):
        self.search, self.scored = search, []

    def maximize(self, rng, landscape):
        objective = landscape.objective

        def recording(designs, repeats):
            values = objective(designs, repeats)
            self.scored += zip(designs[:, 0], values.mean(axis=0), strict=True)
            return values

        landscape.objective = recording
        return self.search.maximize(rng, landscape)


def grid_against_bayesian(axes):
    for search, style in [(Grid(100), "."), (Bayesian(10), "o")]:
        recorded = Recorded(search)
        plan = ly.optimize(MODEL, search=recorded)
        axes.plot(*zip(*recorded.scored, strict=True), style, label=type(search).__name__)
        print(
            f"linear, {search}: {plan.design['height']:.2f} km after {plan.evaluations} evaluations"
        )
    heights = np.linspace(0, 12)
    axes.plot(heights, [make_exact.linear([each]) for each in heights], "k", lw=1, label="exact")
    axes.set(xlabel="height", ylabel="EIG (nats)", title="Grid against Bayesian optimisation")


def figures(full):
    figure = Figure(figsize=(14, 4), layout="constrained")
    experiments = designed_against_random, lfire_against_exact, grid_against_bayesian
    for experiment, axes in zip(experiments, figure.subplots(1, 3), strict=True):
        experiment(axes)
        axes.legend()
    yield "toy", figure
