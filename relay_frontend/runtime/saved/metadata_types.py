"""The fields of a saved model's `model.json`, and their types."""

from dataclasses import dataclass
from typing import Any

from relay_frontend.runtime.artifact import KernelInfo
from relay_frontend.runtime.precision_table import PrecisionRecord
from relay_frontend.runtime.signature import Signature
from relay_frontend.runtime.structure import Tree
from relay_frontend.vision.frames import check_order
from schedules.host.machine import Machine


@dataclass(frozen=True)
class StoredWeight:
    offset: int
    dtype: str
    shape: tuple[int, ...]


@dataclass(frozen=True)
class Metadata:
    format_version: int
    tvm_version: str
    machine: Machine
    signature: Signature
    weights: tuple[StoredWeight, ...]
    kernels: tuple[KernelInfo, ...]
    faults: tuple[str, ...]
    preprocessing: dict[str, Any] | None
    labels: tuple[str, ...] | None
    random_weights: bool = False
    precision: PrecisionRecord | None = None
    name: str = "default"
    uses_slots: bool = False
    frames: str | None = None
    targets: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.frames is not None:
            check_order(self.frames)
        for tree, tensors in (
            (self.signature.input_structure, self.signature.inputs),
            (self.signature.output_structure, self.signature.outputs),
        ):
            if (count := _leaves(tree)) != len(tensors):
                raise ValueError(f"its signature lists {len(tensors)} tensors, but nests {count}")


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
            | {"kind": "per_image", "keys": [*_, "counts"]}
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
