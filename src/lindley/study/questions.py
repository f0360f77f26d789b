"""One-off questions about a model."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lindley.errors import ModelError
from lindley.estimators import Estimate, Estimator
from lindley.estimators.method import Method
from lindley.estimators.needs import LIKELIHOOD_FREE
from lindley.model.layout import numbers, plain
from lindley.model.model import Model
from lindley.model.outcomes import Failed, named
from lindley.search import Search
from lindley.seeds import checked_seed, stream
from lindley.simulation.runner import run_once
from lindley.study import planning
from lindley.study.direct import estimate_from_runs
from lindley.study.options import Options
from lindley.study.planning import Plan
from lindley.surrogates import Surrogate


def eig(
    model: Model,
    design: Mapping[str, Any] | Sequence[Mapping[str, Any]],
    *,
    utility: str = "information",
    estimator: str | Estimator = "auto",
    surrogate: str | Surrogate = "auto",
    budget: int | None = None,
    effort: str = "standard",
    seed: int = 0,
) -> Estimate:
    """The expected information gain, in nats, of a design or of each in a list.

    The options are those of `Study`. A simulator's runs are all spent at the designs given.
    """
    options = Options.resolve(model, utility, estimator, surrogate, budget, effort, seed)
    rows = planning.design_rows(model, design)
    needs_none = isinstance(options.estimator, Method) and options.estimator.name in LIKELIHOOD_FREE
    if needs_none and surrogate == "auto" and model.likelihood is None and not model.copies:
        found = estimate_from_runs(model, options, rows)
    else:
        singles = rows.reshape(-1, model.space.size)
        found = planning.estimate(planning.inference_for(model, options, None, singles), rows)
    return found[0] if isinstance(design, Mapping) else found


def optimize(
    model: Model,
    *,
    search: str | Search = "auto",
    utility: str = "information",
    estimator: str | Estimator = "auto",
    surrogate: str | Surrogate = "auto",
    budget: int | None = None,
    effort: str = "standard",
    seed: int = 0,
) -> Plan:
    """The design with the most expected information. The options are those of `Study`."""
    options = Options.resolve(model, utility, estimator, surrogate, budget, effort, seed, search)
    inference = planning.inference_for(model, options, None)
    return planning.plan(inference, planning.suggest(inference, 1))


def simulate(
    model: Model, parameters: Mapping[str, Any], design: Mapping[str, Any], *, seed: int = 0
) -> Any:
    """The outcome of one experiment if `parameters` were true, ready for `Study.tell`."""
    layout = model.prior.layout
    given = (
        {n: numbers(v) for n, v in parameters.items()} if isinstance(parameters, Mapping) else {}
    )
    if {n: None if v is None else v.shape for n, v in given.items()} != dict(layout.shapes):
        raise ModelError(
            f"The parameters are {parameters!r}. Give a dict of numbers with the names and shapes "
            f"{dict(layout.shapes)}."
        )
    rows = model.encode_design(design)
    seeds = stream(checked_seed(seed), "simulate").integers(2**63, size=len(rows))
    results = [
        _tidied(run_once(model, layout.pack(given), row, int(its_seed)))
        for row, its_seed in zip(rows, seeds, strict=True)
    ]
    for count in reversed(model.copies):
        results = [results[start : start + count] for start in range(0, len(results), count)]
    return results[0]


def _tidied(result: Any) -> Any:
    parts = {name: plain(value) for name, value in named(result).items()}
    if any(part is Failed or (np.ndim(part) == 0 and part != part) for part in parts.values()):
        return Failed
    return parts["y"] if list(parts) == ["y"] else parts
