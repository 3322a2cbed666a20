"""Shapes, and the tuples, lists and dicts that they nest in."""

import dataclasses
import numbers
from collections.abc import Callable, Mapping
from typing import Any

import sympy
import torch

from relay_frontend.runtime.structure import Record


@dataclasses.dataclass(frozen=True)
class Blank:
    """A tensor of which only the shape is known, and perhaps the dtype."""

    shape: tuple[Any, ...]
    dtype: torch.dtype | None = dataclasses.field(default=None, compare=False)


def mapped(function: Callable[[Any], Any], nest: Any) -> Any:
    """`nest` with `function` applied to each leaf. Any mapping or dataclass becomes a dict."""
    if isinstance(nest, slice):
        return slice(*mapped(function, (nest.start, nest.stop, nest.step)))
    if isinstance(nest, Mapping):
        return {key: mapped(function, item) for key, item in nest.items()}
    if isinstance(nest, tuple | list):
        items = [mapped(function, item) for item in nest]
        if hasattr(nest, "_make"):
            return nest._make(items)
        return tuple(items) if isinstance(nest, tuple) else items
    if dataclasses.is_dataclass(nest) and not isinstance(nest, Blank | type):
        return mapped(function, {f.name: getattr(nest, f.name) for f in dataclasses.fields(nest)})
    return function(nest)


def leaves(nest: Any) -> list[Any]:
    found: list[Any] = []
    mapped(found.append, nest)
    return found


def blanks(nest: Any) -> Any:
    """`nest` with a `Blank` for each tensor."""
    return mapped(lambda x: Blank(tuple(x.shape), x.dtype) if torch.is_tensor(x) else x, nest)


def shapes(nest: Any) -> Any:
    """`nest` with a tuple for each tensor or `Blank`."""
    return mapped(lambda x: x.shape if isinstance(x, Blank) else x, blanks(nest))


def resized(function: Callable[[Any], Any], nest: Any) -> Any:
    """`nest` with `function` applied to the sizes of each `Blank`, and to every other leaf."""

    def leaf(x: Any) -> Any:
        return (
            Blank(tuple(map(function, x.shape)), x.dtype) if isinstance(x, Blank) else function(x)
        )

    return mapped(leaf, nest)


def sizes(nest: Any) -> list[Any]:
    """All that `resized` visits, in order."""
    found: list[Any] = []
    resized(found.append, nest)
    return found


def read_shapes(nest: Any) -> Any:
    """A user's shape, or nest of shapes, with a `Blank` for each."""
    if nest is None or torch.is_tensor(nest):
        return blanks(nest)
    if isinstance(nest, Mapping):
        return {key: read_shapes(item) for key, item in nest.items()}
    if isinstance(nest, Record):  # its numbers and strings are constants
        record: Any = type(nest)
        return record(*(x if isinstance(x, numbers.Number | str) else read_shapes(x) for x in nest))
    if not isinstance(nest, tuple | list):
        raise TypeError(f"a shape is a tuple of sizes, such as (1, 3, 224, 224), not {nest!r}")
    if any(isinstance(item, tuple | list | Mapping | torch.Tensor) for item in nest):
        items = [read_shapes(item) for item in nest]
        return tuple(items) if isinstance(nest, tuple) else items
    return Blank(tuple(_size(size, nest) for size in nest))


def _size(size: Any, shape: Any) -> Any:
    if isinstance(size, sympy.Expr) and size.free_symbols:
        return size
    if isinstance(size, bool) or not isinstance(size, numbers.Integral):
        raise TypeError(f"size {size!r} of {shape} must be a whole number or a sympy expression")
    if int(size) < 0:
        raise ValueError(f"size {size} of {shape} is negative; for any size, give a sympy symbol")
    return int(size)
