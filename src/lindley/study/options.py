"""The options that `eig`, `optimize` and `Study` share."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

from lindley import estimators, search, surrogates
from lindley.errors import OptionError
from lindley.model.model import Model
from lindley.seeds import checked_seed

MIN_BUDGET, MAX_BUDGET = 500, 5_000_000

_WORK = {"realtime": 0.25, "standard": 1.0, "thorough": 4.0}
_ESTIMATORS = {"auto": estimators.Auto}
_SEARCHES = {"auto": search.Auto}
_SURROGATES = {"neural": surrogates.Neural}


@dataclass(frozen=True)
class Options:
    estimator: estimators.Estimator
    search: search.Search
    surrogate: surrogates.Neural | None  # None: use the likelihood itself
    budget: int | None
    work: float  # a multiplier for sample sizes
    seed: int

    @staticmethod
    def resolve(
        model: Model,
        *,
        estimator: Any,
        surrogate: Any,
        search_: Any,
        budget: Any,
        effort: Any,
        seed: Any,
    ) -> "Options":
        """Check what a user gave, and turn names into methods."""
        if not isinstance(model, Model):
            raise OptionError(f"The model is {model!r}. Give an ly.Model.")
        if not isinstance(effort, str) or effort not in _WORK:
            raise OptionError(f"effort={effort!r} is not known. Use one of {list(_WORK)}.")
        if budget is not None and not (_is_whole(budget) and MIN_BUDGET <= budget <= MAX_BUDGET):
            raise OptionError(
                f"budget={budget!r} cannot be used. Give a whole number of simulator runs from "
                f"{MIN_BUDGET} to {MAX_BUDGET:,}."
            )
        if surrogate == "auto":
            surrogate = "neural" if model.likelihood is None else None
        return Options(
            _method("estimator", estimator, _ESTIMATORS, estimators.Estimator),
            _method("search", search_, _SEARCHES, search.Search),
            None
            if surrogate is None and model.likelihood
            else _method("surrogate", surrogate, _SURROGATES, surrogates.Neural),
            None if budget is None else int(budget),
            _WORK[effort],
            checked_seed(seed),
        )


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
