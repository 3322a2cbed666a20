"""Check that what a file's metadata was read into has the types that its dataclasses declare."""

import dataclasses
import types
import typing
from typing import Any

from relay_frontend.runtime.artifact import Artifact
from relay_frontend.runtime.structure import Tree


def check_types(artifact: Artifact) -> None:
    """Raise a `ValueError` that names the first field at fault."""
    signature = artifact.signature
    _check_fields(artifact, "")
    for tree, tensors in (
        (signature.input_structure, signature.inputs),
        (signature.output_structure, signature.outputs),
    ):
        if (count := _leaves(tree)) != len(tensors):
            raise ValueError(f"its signature lists {len(tensors)} tensors, but nests {count}")


def _check_fields(value: Any, place: str) -> None:
    for field in dataclasses.fields(value):
        part, name = getattr(value, field.name), f"{place}{field.name}"
        if not _is_a(part, field.type, name):
            raise ValueError(f"its {name} cannot be {part!r:.80}")


def _is_a(value: Any, kind: Any, place: str) -> bool:
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if origin is types.UnionType:
        return any(_is_a(value, part, place) for part in parts)
    if kind is Any:
        return True
    accepted: Any = int | float if kind is float else origin or kind
    if not isinstance(value, accepted):
        return False
    if origin is tuple:
        kinds = parts[:1] * len(value) if parts[-1] is ... else parts
        return len(kinds) == len(value) and all(_is_a(v, k, place) for v, k in zip(value, kinds))
    if origin is dict:
        return all(_is_a(item, parts[1], place) for item in value.values())
    if dataclasses.is_dataclass(value):
        _check_fields(value, f"{place}.")
    return True


def _leaves(tree: Tree) -> int:
    match tree:
        case {"kind": "tensor"}:
            return 1
        case {"kind": "constant", "value": _}:
            return 0
        case {"kind": "tuple" | "list", "items": [*items]} if "keys" not in tree:
            return sum(map(_leaves, items))
        case (
            {"kind": "dict" | "ordered_dict"}
            | {"kind": "namedtuple" | "class", "module": str(), "name": str()}
            | {"kind": "call", "positional": [*_]}
        ) if _has_keys(tree):
            return sum(map(_leaves, tree["items"]))
    raise ValueError(f"its signature cannot nest tensors as {tree!r:.80}")


def _has_keys(tree: Tree) -> bool:
    keys, items = tree.get("keys"), tree.get("items")
    if not (isinstance(keys, list) and isinstance(items, list) and len(keys) == len(items)):
        return False
    if tree["kind"] == "call":
        return all(isinstance(name, str) for name in (*keys, *tree["positional"]))
    return not any(isinstance(key, list | dict) for key in keys)
