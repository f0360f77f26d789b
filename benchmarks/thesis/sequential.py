"""Four rounds by LFIRE on each model: curves, weights and posteriors, and R0 for the epidemic."""

import numpy as np
from matplotlib.figure import Figure

import lindley as ly
from benchmarks.sir import ExactSir
from benchmarks.thesis.toy import exact_posterior
from lindley.report.rounds import Round, rounds_figure
from lindley.search import Bayesian
from lindley.surrogates import LFIRE
from tests import exact

MODELS = {
    "linear": ly.problems.linear(black_box=True),
    "death": ly.problems.death(black_box=True),
    "sir": ly.problems.sir(),
}
THESIS_POINTS = {"linear": 100, "death": 40, "sir": 30}


def settings(problem, full):
    """The surrogate and the grid."""
    variable = MODELS[problem].space.variables[exact.VARIABLE[problem]]
    features = {"linear": 4, "death": 3, "sir": 2}[problem]
    if full:
        return LFIRE(features=features), np.linspace(
            variable.low, variable.high, THESIS_POINTS[problem]
        )
    grid = (
        np.linspace(0, 12, 5)
        if problem == "linear"
        else variable.high * np.linspace(0.15, 1, 8) ** 2
    )
    sizes = {"linear": (1000, 120), "death": (1000, 1000), "sir": (768, 200)}[problem]
    return LFIRE(*sizes, features=features), grid


def played(problem, surrogate, grid=None):
    """A study by grid search, whose curves are kept, or else by Bayesian optimisation."""
    model, name, rounds, posteriors = MODELS[problem], exact.VARIABLE[problem], [], []
    study = ly.Study(model, surrogate=surrogate, search=Bayesian(8))
    for number in range(4):
        if grid is None:
            design = study.ask()
        else:
            curve = study.eig([{name: each} for each in grid])
            design = {name: grid[curve.value.argmax()]}
        study.tell(design, ly.simulate(model, ly.problems.TRUTHS[problem], design, seed=number))
        posteriors.append(study.posterior)
        if grid is not None:
            rounds.append(
                Round(grid, curve.value, curve.stderr, design[name], posteriors[-1].sample(8000))
            )
    return study, rounds, posteriors


def weights_figure(problem, posteriors):
    figure = Figure(figsize=(14, 3.2), layout="constrained")
    for number, (axes, posterior) in enumerate(zip(figure.subplots(1, 4), posteriors, strict=True)):
        columns = posterior.particles | {"weight": posterior.weights}
        (across, x), (up, y) = list(columns.items())[:2]
        order = posterior.weights.argsort()
        axes.scatter(x[order], y[order], c=posterior.weights[order], s=8)
        title = f"{problem}, round {number + 1}: effective size {posterior.effective_size:.0f}"
        axes.set(xlabel=across, ylabel=up, title=title)
    return figure


def exact_moments(problem, seen, sir):
    if problem == "linear":
        mean, covariance = exact_posterior(seen["height"], seen["y"])
        return list(zip(mean, np.sqrt(np.diag(covariance)), strict=True))
    if problem == "death":
        return [exact.moments(*exact.death_posterior(seen["time"], seen["y"]))]
    beta, gamma = sir.values.T
    return [exact.moments(each, sir.posterior(seen)) for each in (beta, gamma, beta / gamma)]


def figures(full):
    studies = {}
    for problem, truth in [(each, ly.problems.TRUTHS[each]) for each in MODELS]:
        surrogate, grid = settings(problem, full)
        studies[problem, "grid"], rounds, posteriors = played(problem, surrogate, grid)
        if problem == "sir":
            truth = truth | {"R0": truth["beta"] / truth["gamma"]}
            for each in rounds:
                each.draws["R0"] = np.minimum(each.draws["beta"] / each.draws["gamma"], 15)
        yield (
            f"{problem}-rounds",
            rounds_figure(f"{problem} by LFIRE", exact.VARIABLE[problem], rounds, truth),
        )
        yield f"{problem}-weights", weights_figure(problem, posteriors)
        print(
            f"{problem}, first curve by LFIRE: {rounds[0].gains.round(2)} at {grid.round(2)}",
            flush=True,
        )
        if problem != "linear":
            studies[problem, "bayesian"] = played(problem, surrogate)[0]

    sir = ExactSir(
        [t for (p, _), each in studies.items() if p == "sir" for t in each.observations["time"]]
    )
    for (problem, search), study in studies.items():
        seen, draws = study.observations, study.posterior.sample(8000)
        if problem == "sir":
            draws["R0"] = draws["beta"] / draws["gamma"]
        print(f"{problem}, {search}: designs {seen[exact.VARIABLE[problem]].round(2).tolist()}")
        for (name, values), (mean, std) in zip(
            draws.items(), exact_moments(problem, seen, sir), strict=True
        ):
            print(
                f"  {name}: {values.mean():.3f} ± {values.std():.3f}; exact {mean:.3f} ± {std:.3f}"
            )
