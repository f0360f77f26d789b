"""Estimate and maximise the EIG under what a study knows."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, final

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

logger = logging.getLogger("lindley")


@final
@dataclass(frozen=True)
class Plan:
    """The best design found.

    Attributes:
        design: A plain dict.
        eig: From fresh draws, so it is free of the luck that made the design win.
        evaluations: How many times the search scored a design.
    """

    design: dict[str, Any]
    eig: Estimate
    evaluations: int


def inference_for(
    model: Model, options: Options, store: Store | None, only: Array | None = None
) -> Inference:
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


def best_design(inference: Inference) -> tuple[Array, int]:
    """The flat design, and the number of evaluations that it took."""
    model, options, told = inference.model, inference.options, inference.told_designs
    rng = stream(options.seed, "ask", len(told))
    recent = told[len(told) - min(len(told) // model.copy_count, 8) * model.copy_count :]
    landmarks = model.space.to_unit(recent).reshape(-1, model.copy_count * model.space.size)
    objective = inference.objective(rng, model.copy_count)
    logger.info("Searching for the best design")
    # Beside the cost of fitting a surrogate, a longer search in one dimension is free.
    patience = 4 if options.surrogate and landmarks.shape[1] == 1 else 1
    landscape = Landscape(
        objective, model.space, model.copy_count, landmarks, options.work, patience
    )
    point = options.search.maximize(rng, landscape)
    return model.space.from_unit(np.clip(point, 0, 1)), landscape.evaluations


def plan(inference: Inference, design: Array, evaluations: int) -> Plan:
    eig = estimate(inference, design[None])[0]
    return Plan(inference.model.decode_design(design), eig, evaluations)
