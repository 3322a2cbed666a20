"""What tracing knew of a value: its sizes and strides, as formulas of the graph's symbols."""

import operator
from collections.abc import Sequence, Set
from dataclasses import dataclass
from typing import Any, Self

import sympy
import torch
from torch import Tensor
from torch.fx import Graph, Node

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


class SymbolPlaces:
    """For each symbol, an input that is that number, or an input and an axis of that size."""

    def __init__(self, graph: Graph) -> None:
        self._places: dict[sympy.Symbol, tuple[int, int | None]] = {}
        for place, node in enumerate(graph.find_nodes(op="placeholder")):
            traced = node.meta.get("val")
            sizes = enumerate(traced.shape) if isinstance(traced, Tensor) else [(None, traced)]
            for axis, size in sizes:
                if isinstance(symbol := formula(size), sympy.Symbol):
                    self._places.setdefault(symbol, (place, axis))

    @property
    def symbols(self) -> Set[sympy.Symbol]:
        return self._places.keys()

    def sizes_in(self, args: Sequence[Any]) -> Sizes:
        return {
            symbol: args[place] if axis is None else args[place].shape[axis]
            for symbol, (place, axis) in self._places.items()
        }


def is_view(node: Node) -> bool:
    """Whether it is a view, a list of them, or one from such a list."""
    return bool(getattr(_maker(node).target, "is_view", False))


def viewed_by(node: Node) -> Node:
    """The node whose memory `node` is a view of, or else itself."""
    if not is_view(node):
        return node
    source = _maker(node).args[0]
    return viewed_by(source) if source.meta["val"].dtype == node.meta["val"].dtype else node


def _maker(node: Node) -> Node:
    return node.args[0] if node.target is operator.getitem else node
