"""The options that `eig`, `optimize` and `Study` share."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

from lindley import estimators
from lindley.errors import OptionError
from lindley.estimators import needs
from lindley.estimators.method import Method
from lindley.estimators.utility import MAX_PARAMETERS, Precision, Utility, Variance
from lindley.model.model import Model
from lindley.search import Auto, Bayesian, Gradient, Grid, Random, Search
from lindley.seeds import checked_seed
from lindley.surrogates import ABC, LFIRE, Neural, Pointwise, Ratio, Surrogate, Synthetic, Trained

MIN_BUDGET, MAX_NEURAL_BUDGET = 500, 5_000_000
MAX_TOGETHER = 64
"""The most experiments that `horizon` and `ask_batch` plan together."""

_WORK = {"realtime": 0.25, "standard": 1.0, "thorough": 4.0}
_UTILITIES = {"information": None, "precision": Precision(), "variance": Variance()}
_ESTIMATORS = {"auto": estimators.Auto} | {
    method.name: method
    for method in vars(estimators).values()
    if isinstance(method, type) and issubclass(method, Method)
}
_SEARCHES = {
    "auto": Auto,
    "grid": Grid,
    "random": Random,
    "bayesian": Bayesian,
    "gradient": Gradient,
}
_SURROGATES = {"neural": Neural, "ratio": Ratio, "lfire": LFIRE, "synthetic": Synthetic, "abc": ABC}


@dataclass(frozen=True)
class Options:
    utility: Utility | None  # None: information
    estimator: estimators.Estimator
    surrogate: Surrogate | None  # None: use the likelihood itself
    surrogate_is_default: bool
    search: Search
    horizon: int | None
    budget: int | None
    work: float  # a multiplier for sample sizes
    seed: int

    @staticmethod
    def resolve(
        model: Model,
        utility: Any,
        estimator: Any,
        surrogate: Any,
        budget: Any,
        effort: Any,
        seed: Any,
        search: Any = "auto",
        horizon: Any = None,
    ) -> "Options":
        """Check what a user gave, and turn names into methods."""
        if not isinstance(model, Model):
            raise OptionError(f"The model is {model!r}. Give an ly.Model.")
        if is_default := surrogate == "auto":
            surrogate = Neural() if model.likelihood is None else None
        else:
            surrogate = _method("surrogate", surrogate, _SURROGATES, Surrogate)
        if isinstance(surrogate, Pointwise):
            if estimator != "auto":
                raise OptionError(
                    f"The {surrogate.name} surrogate scores only its own particles, so it brings "
                    "its own estimator. Leave estimator= out, or use surrogate='neural'."
                )
            if search == "gradient" or isinstance(search, Gradient):
                raise OptionError(
                    f"The {surrogate.name} surrogate is fitted afresh at each design, so it has no "
                    "gradient. Use search='bayesian', or surrogate='neural' or 'ratio'."
                )
            # Each evaluation costs many runs, so the search must make do with few.
            search = Bayesian() if search == "auto" else search
        if _named("utility", utility, _UTILITIES) and model.prior.layout.size > MAX_PARAMETERS:
            raise OptionError(
                f"utility={utility!r} takes at most {MAX_PARAMETERS} parameters, and the model has "
                f"{model.prior.layout.size}. Use utility='information'."
            )
        if utility == "precision" and model.prior.dimension < model.prior.layout.size:
            raise OptionError(
                "utility='precision' is infinite here: some parameters fix others, as shares that "
                "sum to one do. Use utility='variance' or 'information'."
            )
        estimator = _method("estimator", estimator, _ESTIMATORS, estimators.Estimator)
        if isinstance(estimator, Method):  # before any runs are spent
            experiment = None if surrogate else model.likelihood
            needs.check(estimator.name, experiment, model.prior, _UTILITIES[utility])
        most = MAX_NEURAL_BUDGET if isinstance(surrogate, Trained) else 10**15
        return Options(
            _UTILITIES[utility],
            estimator,
            surrogate,
            is_default,
            _method("search", search, _SEARCHES, Search),
            None if horizon is None else counted("horizon", horizon, 1, MAX_TOGETHER),
            None if budget is None else counted("budget", budget, MIN_BUDGET, most),
            _named("effort", effort, _WORK),
            checked_seed(seed),
        )


def counted(option: str, value: Any, least: int, most: int) -> int:
    if not (_is_whole(value) and least <= value <= most):
        raise OptionError(
            f"{option}={value!r} cannot be used. Give a whole number from {least} to {most:,}."
        )
    return int(value)


def _named(option: str, given: Any, known: Mapping[str, Any]) -> Any:
    if not isinstance(given, str) or given not in known:
        raise OptionError(f"{option}={given!r} is not known. Use one of {list(known)}.")
    return known[given]


def _method(option: str, given: Any, named: Mapping[str, Callable[[], Any]], kind: Any) -> Any:
    if isinstance(given, str) and given in named:
        return named[given]()
    if isinstance(given, kind) and not isinstance(given, type):
        return given
    names = list(dict.fromkeys(["auto", *named]))
    raise OptionError(
        f"{option}={given!r} is not known. Use one of {names}, or a configured object."
    )


def _is_whole(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and value % 1 == 0
