"""Lindley: which experiment should I run next?"""

import importlib
from typing import TYPE_CHECKING, Any

from lindley.errors import (
    DesignError,
    LindleyError,
    LindleyWarning,
    ModelError,
    OptionError,
    OutcomeError,
    SimulatorError,
    StoreError,
)

if TYPE_CHECKING:
    from lindley import problems
    from lindley.belief.posterior import Posterior
    from lindley.diagnostics.finding import Finding
    from lindley.estimators.estimate import Estimate
    from lindley.model.model import Model
    from lindley.model.outcomes import Failed
    from lindley.model.variables import Choice, Integer, Real, Schedule
    from lindley.study.planning import Plan
    from lindley.study.questions import eig, optimize, simulate
    from lindley.study.study import Study

# Names load on first use, so that `lindley --help` does not import JAX.
_HOMES = {
    "belief.posterior": ["Posterior"],
    "diagnostics.finding": ["Finding"],
    "estimators.estimate": ["Estimate"],
    "model.model": ["Model"],
    "model.outcomes": ["Failed"],
    "model.variables": ["Choice", "Integer", "Real", "Schedule"],
    "study.planning": ["Plan"],
    "study.questions": ["eig", "optimize", "simulate"],
    "study.study": ["Study"],
}
_PACKAGES = ["estimators", "problems", "search", "surrogates"]

__all__ = [
    "Choice",
    "DesignError",
    "Estimate",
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
    "Posterior",
    "Real",
    "Schedule",
    "SimulatorError",
    "StoreError",
    "Study",
    "eig",
    "optimize",
    "problems",
    "simulate",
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
