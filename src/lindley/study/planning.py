"""Estimate and maximise the EIG under what a study knows."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, final

import numpy as np

from lindley.arrays import Array
from lindley.errors import DesignError
from lindley.estimators import Estimate
from lindley.model.model import Model
from lindley.search import Landscape
from lindley.seeds import stream
from lindley.study.exact import Exact
from lindley.study.inference import Inference
from lindley.study.options import Options
from lindley.study.simulated import Simulated
from lindley.study.store import Store
from lindley.study.weighted import Weighted
from lindley.surrogates import Pointwise

logger = logging.getLogger("lindley")


@final
@dataclass(frozen=True)
class Plan:
    """The best design found.

    Attributes:
        design: A plain dict.
        eig: From fresh draws, so it is free of the luck that made the design win.
        evaluations: How many times the search scored a design.
        later: With a horizon, the designs that would follow if nothing were learnt meanwhile.
    """

    design: dict[str, Any]
    eig: Estimate
    evaluations: int
    later: list[dict[str, Any]]


def inference_for(
    model: Model, options: Options, store: Store | None, only: Array | None = None
) -> Inference:
    if isinstance(options.surrogate, Pointwise):
        return Weighted(model, options.surrogate, options, store, only)
    if options.surrogate is not None:
        return Simulated(model, options.surrogate, options, store, only)
    if model.likelihood is None:
        raise ValueError("A model without a likelihood always has a surrogate.")
    return Exact(model, model.likelihood, options, store)


def design_rows(model: Model, design: Any) -> Array:
    """A row for one design, or for each of a list."""
    designs = [design] if isinstance(design, Mapping) else design
    if not isinstance(designs, Sequence) or isinstance(designs, str) or not designs:
        raise DesignError(f"The design is {design!r}. Give a dict, or a list of one or more dicts.")
    return np.array([model.encode_design(each).ravel() for each in designs])


def estimate(inference: Inference, designs: Array) -> Estimate:
    options = inference.options
    rng = stream(options.seed, "eig", len(inference.told_designs))
    logger.info("Estimating the information gain")
    return inference.estimate(rng, designs)


class Suggestion(NamedTuple):
    designs: Array  # a row for each design of the model, the one to run first at the top
    evaluations: int


def suggest(inference: Inference, count: int) -> Suggestion:
    """The best `count` designs to run together."""
    model, options, told = inference.model, inference.options, inference.told_designs
    rng, copies = stream(options.seed, "ask", len(told)), count * model.copy_count
    model.feasible.repaired(np.zeros((1, model.space.size)))  # refuses an empty set before any runs
    recent = told[len(told) - min(len(told) // copies, 8) * copies :]
    landmarks = model.space.to_unit(recent).reshape(-1, copies * model.space.size)
    objective = inference.objective(rng, copies)
    logger.info("Searching for the best design")
    single = landmarks.shape[1] == 1
    landscape = Landscape(
        objective,
        model.feasible,
        copies,
        landmarks,
        options.work,
        # Beside the cost of fitting a surrogate, a longer search in one dimension is free.
        patience=4 if options.surrogate and single else 1,
        limit=inference.evaluation_limit(copies),
        rough=inference.is_rough(copies),
        # A surrogate's repeat already holds one replicate for each member.
        repeats=max(8, int((16 if single or options.surrogate else 64) * options.work)),
        criteria=lambda: inference.criteria(rng, copies),
    )
    point = model.feasible.repaired(options.search.maximize(rng, landscape))
    return Suggestion(model.space.from_unit(point).reshape(count, -1), landscape.evaluations)


def look_ahead(inference: Inference, remaining: int) -> Suggestion:
    """Plan all remaining experiments, and put first the one that alone would teach most."""
    designs, evaluations = suggest(inference, remaining)
    if remaining > 1:
        rng = stream(inference.options.seed, "order", len(inference.told_designs))
        alone = inference.objective(rng, inference.model.copy_count)(designs, 8).mean(axis=0)
        designs = designs[np.argsort(-alone, kind="stable")]
    return Suggestion(designs, evaluations)


def plan(inference: Inference, suggestion: Suggestion) -> Plan:
    first, *later = map(inference.model.decode_design, suggestion.designs)
    return Plan(
        first, estimate(inference, suggestion.designs[:1])[0], suggestion.evaluations, later
    )
