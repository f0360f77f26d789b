"""Observations: what was done and what was seen, in the plain form that is stored."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from lindley.arrays import Array, Shape
from lindley.errors import OutcomeError
from lindley.model.layout import describe, unmasked
from lindley.model.model import Model
from lindley.model.outcomes import Failed, as_outcome, named
from lindley.model.space import unstacked

if TYPE_CHECKING:
    import pandas as pd

Id = int | str


@dataclass(frozen=True)
class Observation:
    """A design with its outcome: one pair for each experiment of a repeat, as JSON values.

    It does not depend on the model, so it outlives any edit of it. A failed outcome is None.
    """

    id: Id
    designs: list[dict[str, Any]]
    outcomes: list[dict[str, Any] | None]

    @staticmethod
    def of(model: Model, id: Id, design: Any, outcome: Any) -> "Observation":
        designs = [model.space.decode(row) for row in model.encode_design(design)]
        outcomes = [_plain(each) for each in _unrepeated(outcome, model.copies)]
        return Observation(
            id, *json.loads(json.dumps([designs, outcomes], default=np.ndarray.tolist))
        )

    def repeats(self, other: "Observation") -> bool:
        """Whether it holds the same values, 41 being the same as 41.0 and NaN as NaN."""

        def text(observation: Observation) -> str:
            values = json.loads(
                json.dumps([observation.designs, observation.outcomes]), parse_int=float
            )
            return json.dumps(values, sort_keys=True)

        return text(self) == text(other)

    def design_rows(self, model: Model) -> Array:
        return model.checked(np.array([model.space.encode(design) for design in self.designs]))

    def results(self) -> list[Any]:
        """The outcomes as a simulator would have returned them."""
        results = []
        for outcome in self.outcomes:
            parts = {
                n: np.array(v) if isinstance(v, list) else v for n, v in (outcome or {}).items()
            }
            results.append(
                Failed if outcome is None else parts["y"] if list(parts) == ["y"] else parts
            )
        return results

    def __str__(self) -> str:
        pairs = zip(self.designs, self.outcomes, strict=True)
        return "; ".join(f"{describe(y) if y else Failed} at {describe(d)}" for d, y in pairs)


def table(model: Model, record: Sequence[Observation]) -> "pd.DataFrame":
    """A row for each observation: id, design variables, outcomes."""
    import pandas as pd  # slow to import, and not needed to plan

    outcome_names = [name for each in record for y in each.outcomes for name in y or ()]
    rows = []
    for observation in record:
        count = len(observation.designs)
        lead = model.copies if count == model.copy_count else (count,)
        row: dict[str, Any] = {"id": observation.id}
        for index, design in zip(np.ndindex(lead), observation.designs, strict=True):
            row |= _cells(design, index, model)
        for index, outcome in zip(np.ndindex(lead), observation.outcomes, strict=True):
            row |= _cells(outcome or {}, index, model)
        rows.append(row)
    frame = pd.DataFrame(rows, columns=None if rows else ["id", *model.space.layout.columns])
    if any(None in each.outcomes for each in record):
        frame["failed" if "failed" not in outcome_names else "Failed"] = [
            None in each.outcomes for each in record
        ]
    return frame


def _cells(values: Mapping[str, Any], lead: Shape, model: Model) -> dict[str, Any]:
    cells = {}
    for name, value in values.items():
        whole = model.space.layout.shapes.get(name) == ()  # a label may itself be a tuple
        for index, entry in [((), value)] if whole else np.ndenumerate(np.array(value, object)):
            position = ",".join(map(str, lead + index))
            cells[f"{name}[{position}]" if position else name] = entry
    return cells


def _unrepeated(outcome: Any, copies: Shape) -> list[Any]:
    if outcome is Failed:
        return [Failed] * int(np.prod(copies))
    rows = unstacked(named(outcome), copies, OutcomeError)
    # A list of dicts, one for each experiment, is as good as a dict of lists.
    return [
        row["y"] if isinstance(row.get("y"), Mapping) and len(row) == 1 else row for row in rows
    ]


def _plain(result: Any) -> dict[str, Any] | None:
    outcome = as_outcome(result)
    if outcome is Failed or (
        any(part.size for part in outcome.values())
        and all(np.isnan(part).all() for part in outcome.values())
    ):
        return None
    return {name: unmasked(value).tolist() for name, value in named(result).items()}
