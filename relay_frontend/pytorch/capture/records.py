"""Plain dataclasses, which export cannot look into, as named tuples, which it can.

Registering them with PyTorch would change what every thread's code does with them.
"""

import collections
import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

import torch

from relay_frontend.pytorch.internals import pytree
from relay_frontend.runtime.structure import Record, fields_of, instance_of


def with_records(nest: Any, registered_too: bool = False) -> Any:
    """`nest` with a `Record` for each dataclass that PyTorch does not know, or for every one."""

    def record(value: Any) -> Any:
        fields = fields_of(value) or {}
        cls: type = type(value)
        values = (with_records(part, registered_too) for part in fields.values())
        return _record_type(cls, tuple(fields))(*values)

    return _replaced(nest, _is_dataclass if registered_too else _is_plain_dataclass, record)


def with_dataclasses(nest: Any) -> Any:
    """Undoes `with_records`."""

    def instance(record: Any) -> Any:
        values = map(with_dataclasses, record)
        return instance_of(record.stands_for, dict(zip(record.field_names, values)))

    return _replaced(nest, _is_record, instance)


def has_records(nest: Any) -> bool:
    return _has(nest, _is_record)


def shapes_with_records(shapes: Any, example: Any) -> Any:
    """A part of `dynamic_shapes`, nested as its `example` is after `with_records`.

    A dataclass's entry is a dict by field, another of its class, or, as export has it for one
    that is registered, a list that may leave out the fields that are None.
    """
    if shapes is None:
        return pytree.tree_map(lambda _: None, example)
    if isinstance(example, Record):
        entries = _by_field(shapes, example)
        fields = zip(example.field_names, example)
        return type(example)(
            *(shapes_with_records(entries.get(name), part) for name, part in fields)
        )
    if not has_records(example):
        return shapes
    if isinstance(example, Mapping) and isinstance(shapes, dict):
        return {key: shapes_with_records(part, example.get(key)) for key, part in shapes.items()}
    if isinstance(example, tuple | list) and isinstance(shapes, tuple | list):
        parts = [*map(shapes_with_records, shapes, example), *shapes[len(example) :]]
        return type(shapes)(*parts) if hasattr(shapes, "_fields") else type(shapes)(parts)
    return shapes


def _by_field(shapes: Any, example: Any) -> Mapping[str, Any]:
    names = example.field_names
    entries = fields_of(shapes)
    if entries is None and isinstance(shapes, tuple | list):
        present = [name for name, value in zip(names, example) if value is not None]
        listed = next((some for some in (names, present) if len(some) == len(shapes)), None)
        entries = None if listed is None else dict(zip(listed, shapes))
    if entries is None or not entries.keys() <= set(names):
        raise ValueError(
            f"dynamic_shapes must describe a {example.stands_for.__name__} by its fields "
            f"({', '.join(names)}), in a dict or a list, not as {shapes!r:.80}"
        )
    return entries


def _is_dataclass(value: Any) -> bool:
    is_other = isinstance(value, type | Mapping | torch.nn.Module)
    return dataclasses.is_dataclass(value) and not is_other


def _is_plain_dataclass(value: Any) -> bool:
    return _is_dataclass(value) and pytree.tree_is_leaf(value)


def _is_record(value: Any) -> bool:
    return isinstance(value, Record)


def _has(nest: Any, is_wanted: Callable[[Any], bool]) -> bool:
    return any(map(is_wanted, pytree.tree_leaves(nest, is_wanted)))


def _replaced(nest: Any, is_wanted: Callable[[Any], bool], replace: Callable[[Any], Any]) -> Any:
    """A nest with nothing to replace is not built again, which would run its constructors."""
    if not _has(nest, is_wanted):
        return nest
    return pytree.tree_map(lambda x: replace(x) if is_wanted(x) else x, nest, is_leaf=is_wanted)


@functools.lru_cache(maxsize=1024)
def _record_type(cls: type, names: tuple[str, ...]) -> Any:
    """Two traces agree only if their records are of one type."""
    named = collections.namedtuple("Record", names, rename=True)  # type: ignore[misc]
    return type(cls.__name__, (named, Record), {"stands_for": cls, "field_names": names})
