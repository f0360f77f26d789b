"""The one table of what each estimator needs of a model."""

from enum import Enum

from lindley.errors import OptionError
from lindley.estimators.utility import Utility
from lindley.model.anatomy import MAX_ENUMERATED
from lindley.model.experiment import Experiment
from lindley.model.prior import Prior

_MOST_FITTED = 300


class Need(Enum):
    """Each value says what is needed, and why."""

    INFORMATION = "utility='information', as it estimates nothing else"
    FEW_OUTCOMES = (
        f"a likelihood with at most {MAX_ENUMERATED} possible outcomes, the same at every design, "
        "as it sums over them"
    )
    NORMALISED = "the model's own likelihood, as a surrogate's leaves out a factor that it needs"
    CONTINUOUS = "continuous parameters, as it fits a Gaussian to each posterior"
    FEW_PARAMETERS = f"at most {_MOST_FITTED} parameters, as its time grows with their cube"
    GRADIENTS = (
        "a likelihood that JAX can differentiate (no while loop or callback), as it climbs to "
        "each posterior's mode"
    )


_GAUSSIAN = Need.INFORMATION, Need.CONTINUOUS, Need.FEW_PARAMETERS, Need.GRADIENTS
NEEDS: dict[str, tuple[Need, ...]] = {
    "auto": (),
    "enumerate": (Need.INFORMATION, Need.FEW_OUTCOMES),
    "nmc": (Need.INFORMATION,),
    "importance": _GAUSSIAN,
    "mlmc": (Need.INFORMATION,),
    "laplace": _GAUSSIAN,
    "pce": (Need.INFORMATION,),
    "ace": (Need.INFORMATION,),
    "marginal": (Need.INFORMATION, Need.NORMALISED),
    "posterior": (Need.INFORMATION,),
    "vnmc": (Need.INFORMATION,),
    "marginal-likelihood": (Need.INFORMATION,),
    "infonce": (Need.INFORMATION,),
    "nwj": (Need.INFORMATION,),
}
FOR_TARGETS = ("auto", "enumerate", "nmc", "pce")
LIKELIHOOD_FREE = ("posterior", "marginal-likelihood", "infonce", "nwj")


def unmet(
    name: str, experiment: Experiment | None, prior: Prior, utility: Utility | None
) -> Need | None:
    """The first need that is not met. Without `experiment`, a surrogate is still to be fitted."""
    checks = {
        Need.INFORMATION: lambda: utility is None,
        Need.FEW_OUTCOMES: lambda: experiment is not None and experiment.support() is not None,
        Need.NORMALISED: lambda: experiment is not None and experiment.is_normalised,
        Need.CONTINUOUS: lambda: not prior.discrete.any(),
        Need.FEW_PARAMETERS: lambda: prior.dimension <= _MOST_FITTED,
        Need.GRADIENTS: lambda: experiment is None or experiment.is_differentiable,
    }
    return next((need for need in NEEDS[name] if not checks[need]()), None)


def check(name: str, experiment: Experiment | None, prior: Prior, utility: Utility | None) -> None:
    if need := unmet(name, experiment, prior, utility):
        able = [other for other in NEEDS if not unmet(other, experiment, prior, utility)]
        raise OptionError(f"estimator={name!r} needs {need.value}. Here, use one of {able}.")
