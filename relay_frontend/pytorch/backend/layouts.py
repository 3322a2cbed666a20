"""What tracing knew of a value: its sizes and strides, as formulas of the graph's symbols."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import sympy
import torch
from torch import Tensor
from torch.fx import Node

Sizes = dict[sympy.Symbol, int]
_ANY_SIZE = 1024  # all above 1 put the axes in the same order


def formula(size: Any) -> Any:
    """A plain number, or a sympy expression."""
    return size.node.expr if isinstance(size, torch.types.py_sym_types) else size


def evaluate(value: Any, sizes: Sizes) -> Any:
    if not isinstance(value, sympy.Basic):
        return value
    number = sympy.sympify(value.xreplace(sizes))
    return int(number) if number.is_Integer else float(number) if number.is_Number else bool(number)


def memory_order(strides: Sequence[int]) -> tuple[int, ...]:
    """The axes, from the outermost in memory to the innermost."""
    return tuple(sorted(range(len(strides)), key=lambda axis: -strides[axis]))


@dataclass(frozen=True)
class Layout:
    shape: tuple[Any, ...]
    strides: tuple[Any, ...]
    offset: Any

    @classmethod
    def of(cls, traced: Tensor) -> Self:
        shape, strides = (tuple(map(formula, sizes)) for sizes in (traced.shape, traced.stride()))
        return cls(shape, strides, formula(traced.storage_offset()))

    @property
    def symbols(self) -> set[sympy.Symbol]:
        return sympy.Tuple(*self.shape, *self.strides, self.offset).free_symbols

    @property
    def order(self) -> tuple[int, ...]:
        sizes = dict.fromkeys(self.symbols, _ANY_SIZE)
        return memory_order([evaluate(stride, sizes) for stride in self.strides])

    def at(self, sizes: Sizes) -> tuple[list[int], list[int]]:
        return [evaluate(n, sizes) for n in self.shape], [evaluate(n, sizes) for n in self.strides]


def viewed_by(node: Node) -> Node:
    """The node whose memory `node` is a view of, or else itself."""
    source = node.args[0] if node.target is operator.getitem else node
    is_view = getattr(source.target, "is_view", False)
    is_plain = is_view and source.args[0].meta["val"].dtype == node.meta["val"].dtype
    return viewed_by(source.args[0]) if is_plain else node
