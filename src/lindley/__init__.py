"""Lindley: which experiment should I run next?"""

import importlib
from typing import TYPE_CHECKING, Any

from lindley.cores import concurrent_programs as _concurrent_programs
from lindley.errors import (
    DesignError,
    LindleyError,
    LindleyWarning,
    ModelError,
    OptionError,
    OutcomeError,
    SheetError,
    SimulatorError,
    StoreError,
)

_concurrent_programs()  # now, before the user's own code starts JAX

if TYPE_CHECKING:
    from lindley import active, problems
    from lindley.belief.posterior import Posterior
    from lindley.diagnostics.finding import Finding
    from lindley.estimators.estimate import Estimate
    from lindley.evaluation.environment import environment
    from lindley.evaluation.playing import evaluate
    from lindley.evaluation.results import Evaluation
    from lindley.model.censoring import Censored
    from lindley.model.competing import Competing
    from lindley.model.draws import Draws
    from lindley.model.model import Model
    from lindley.model.outcomes import Above, Below, Failed
    from lindley.model.target import Prediction
    from lindley.model.variables import Choice, Integer, Real, Schedule
    from lindley.policies.policy import Policy
    from lindley.simulation.command import Command
    from lindley.simulation.truth import simulate
    from lindley.study.planning import Plan
    from lindley.study.questions import eig, optimize
    from lindley.study.schooling import train_policy
    from lindley.study.study import Study

# Names load on first use, so that `lindley --help` does not import JAX.
_HOMES = {
    "belief.posterior": ["Posterior"],
    "diagnostics.finding": ["Finding"],
    "estimators.estimate": ["Estimate"],
    "evaluation.playing": ["evaluate"],
    "evaluation.results": ["Evaluation"],
    "model.censoring": ["Censored"],
    "model.competing": ["Competing"],
    "model.draws": ["Draws"],
    "model.model": ["Model"],
    "model.outcomes": ["Above", "Below", "Failed"],
    "model.target": ["Prediction"],
    "model.variables": ["Choice", "Integer", "Real", "Schedule"],
    "evaluation.environment": ["environment"],
    "policies.policy": ["Policy"],
    "study.schooling": ["train_policy"],
    "simulation.command": ["Command"],
    "simulation.truth": ["simulate"],
    "study.planning": ["Plan"],
    "study.questions": ["eig", "optimize"],
    "study.study": ["Study"],
}
_PACKAGES = ["active", "estimators", "problems", "search", "surrogates"]

__all__ = [
    "Above",
    "Below",
    "Censored",
    "Choice",
    "Command",
    "Competing",
    "DesignError",
    "Draws",
    "Estimate",
    "Evaluation",
    "Failed",
    "Finding",
    "Integer",
    "LindleyError",
    "LindleyWarning",
    "Model",
    "ModelError",
    "OptionError",
    "OutcomeError",
    "Plan",
    "Policy",
    "Posterior",
    "Prediction",
    "Real",
    "Schedule",
    "SheetError",
    "SimulatorError",
    "StoreError",
    "Study",
    "active",
    "eig",
    "environment",
    "evaluate",
    "optimize",
    "problems",
    "simulate",
    "train_policy",
]


def __getattr__(name: str) -> Any:
    if name in _PACKAGES:
        return importlib.import_module(f"lindley.{name}")
    for home, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"lindley.{home}"), name)
    raise AttributeError(f"module 'lindley' has no attribute '{name}'")


def __dir__() -> list[str]:
    return sorted({*__all__, *_PACKAGES})
