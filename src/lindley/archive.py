"""Nested dataclasses of arrays as bytes, with no pickle: their annotations give the structure."""

import dataclasses
import io
import types
import typing
from typing import Any, TypeVar
from zipfile import BadZipFile

import numpy as np

Kind = TypeVar("Kind")
UNREADABLE = KeyError, IndexError, TypeError, ValueError, EOFError, BadZipFile
"""What `loads` raises for bytes of another kind."""


def dumps(value: Any) -> bytes:
    arrays: dict[str, Any] = {}

    def walk(path: str, node: Any) -> None:
        if dataclasses.is_dataclass(node):
            arrays[f"{path}:kind"] = type(node).__name__
            node = [getattr(node, field.name) for field in dataclasses.fields(node)]
        if isinstance(node, list | tuple):
            arrays[path] = len(node)
            for index, child in enumerate(node):
                walk(f"{path}.{index}", child)
        elif node is not None:
            arrays[path] = node

    walk("root", value)
    buffer = io.BytesIO()
    np.savez(buffer, **arrays)
    return buffer.getvalue()


def loads(data: bytes, kind: type[Kind]) -> Kind:
    arrays = np.load(io.BytesIO(data), allow_pickle=False)

    def build(path: str, hint: Any) -> Any:
        origin, arguments = typing.get_origin(hint), typing.get_args(hint)
        if type(None) in arguments:
            return build(path, arguments[0]) if path in arrays else None
        if origin is types.UnionType:  # of dataclasses; the first where none is named
            name = arrays.get(f"{path}:kind", arguments[0].__name__)
            return build(path, {each.__name__: each for each in arguments}[str(name)])
        if hint in (int, float, bool, str):
            return hint(arrays[path])
        if origin in (list, tuple):
            uniform = origin is list or Ellipsis in arguments
            hints = [arguments[0]] * int(arrays[path]) if uniform else arguments
            return origin(build(f"{path}.{index}", each) for index, each in enumerate(hints))
        if dataclasses.is_dataclass(hint) or hasattr(hint, "_fields"):
            by_name = typing.get_type_hints(hint)
            names = getattr(hint, "_fields", None) or [
                each.name for each in dataclasses.fields(hint)
            ]
            return hint(*(build(f"{path}.{i}", by_name[name]) for i, name in enumerate(names)))
        return arrays[path]

    built: Kind = build("root", kind)
    return built
