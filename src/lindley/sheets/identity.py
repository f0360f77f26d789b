"""Ids for a sheet's rows, so that importing it again counts nothing twice."""

import hashlib
import itertools
import json
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from lindley.errors import SheetError
from lindley.study.log import Log
from lindley.study.record import Id, Observation

_OURS = re.compile(r"(sheet-[0-9a-f]+)-\d+")


def typed_id(text: str, log: Log) -> Id:
    """Digits mean a number, unless the record has them as text."""
    return int(text) if re.fullmatch(r"0|-?[1-9]\d*", text) and text not in log.versions else text


def row_ids(
    rows: Sequence[Observation], given: Sequence[str | None], log: Log, all_new: bool
) -> list[Id]:
    """Equal rows of one sheet are replicates, and each gets an id of its own."""
    ids, uses = dict[int, Id](), Counter[str]()
    for index, text in enumerate(given):
        if text is not None:
            uses[text] += 1
            ids[index] = typed_id(text, log) if uses[text] == 1 else f"{text}#{uses[text]}"
    unnamed = [index for index in range(len(rows)) if index not in ids]
    found = _by_content([rows[index].values for index in unnamed], log, all_new)
    ids |= zip(unnamed, found, strict=True)
    return [ids[index] for index in range(len(rows))]


def _by_content(rows: list[str], log: Log, all_new: bool) -> list[Id]:
    """A sheet that holds all of an earlier one is that one again, perhaps with rows added."""
    imports: dict[str, list[tuple[Id, set[str]]]] = defaultdict(list)
    for id, versions in {}.items() if all_new else log.versions.items():
        if match := _OURS.fullmatch(str(id)):
            imports[match[1]].append((id, {each.values for each in versions}))

    name = "sheet-" + hashlib.sha256(repr((rows, log.length)).encode()).hexdigest()[:6]
    ids: list[Id | None] = [None] * len(rows)
    for earlier, known in imports.items():
        pairs = _matched(rows, ids, known)
        retracted = sum(id not in log.told for id in {id for id, _ in known} - set(pairs.values()))
        in_place = sum(row in versions for row, (_, versions) in zip(rows, known, strict=False))
        if (
            pairs
            and len(pairs) + retracted == len(known)
            and (len(pairs) in (len(rows), in_place) or len(pairs) > 2)
        ):
            name, ids = earlier, [pairs.get(index, id) for index, id in enumerate(ids)]
        elif _looks_edited(rows, known) or (
            len(pairs) >= 2
            and (
                2 * in_place >= len(known) or len(pairs) >= max(0.8 * min(len(known), len(rows)), 3)
            )
        ):
            raise SheetError(
                f"This sheet is much like an earlier one of {len(known)} rows, but not the same. "
                "If it is that one corrected, use `lindley amend` or `lindley retract` for what "
                "changed; if all its rows are new, add --new."
            )

    numbers = (n for n in itertools.count(1) if f"{name}-{n}" not in log.versions)
    return [f"{name}-{next(numbers)}" if id is None else id for id in ids]


def _looks_edited(rows: list[str], known: list[tuple[Id, set[str]]]) -> bool:
    """The same designs in the same places, and some row as it was, or with its blanks filled."""
    pairs = [
        (json.loads(row), json.loads(min(versions)))
        for row, (_, versions) in zip(rows, known, strict=False)
    ]
    same_designs = len(pairs) == len(known) and all(new[0] == old[0] for new, old in pairs)
    return same_designs and any(_completes(new[1], old[1]) for new, old in pairs)


def _completes(new: Any, old: Any) -> bool:
    if isinstance(new, dict) and isinstance(old, dict):
        return all(_completes(new.get(name), part) for name, part in old.items())
    if isinstance(new, list) and isinstance(old, list) and len(new) == len(old):
        return all(map(_completes, new, old))
    return old is None or bool(new == old)


def _matched(
    rows: list[str], taken: list[Id | None], known: list[tuple[Id, set[str]]]
) -> dict[int, Id]:
    free: dict[str, list[int]] = defaultdict(list)
    for index in reversed(range(len(rows))):
        if taken[index] is None:
            free[rows[index]].append(index)
    pairs = {}
    for id, versions in known:
        if places := next((free[each] for each in sorted(versions) if free[each]), None):
            pairs[places.pop()] = id
    return pairs
