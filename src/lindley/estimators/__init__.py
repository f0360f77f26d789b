"""The expected information gain (EIG) of a design under a belief."""

from lindley.estimators.auto import Auto
from lindley.estimators.estimate import Estimate
from lindley.estimators.protocol import Estimator, Situation

__all__ = ["Auto", "Estimate", "Estimator", "Situation"]
