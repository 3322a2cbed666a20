"""Writes whose reach depends on a size that data decides.

TorchDynamo guards the sizes of inputs, but takes a size from data to be more than 1. At 1,
`contiguous` and `reshape` may return a view where the graph has a copy.
"""

import operator
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node

from relay_frontend.pytorch.backend.layouts import Layout
from relay_frontend.pytorch.internals import example_sizes
from relay_frontend.pytorch.nodes import name_of

_RESHAPES = {"reshape", "reshape_as", "flatten"}
_PACKS = {"contiguous", "ravel"}
_ARITHMETIC = "add sub mul truediv floordiv mod pow and or xor lshift rshift"
_WRITES = {operator.setitem, *(getattr(operator, f"i{name}") for name in _ARITHMETIC.split())}
_PURE = {operator.and_, operator.or_, operator.not_}  # though their names end as a write's does


def refuse_unguarded_copies(graph: Graph) -> None:
    """For TorchDynamo's graph, since AOTAutograd's no longer writes in place."""
    nodes = list(graph.nodes)
    for time, node in enumerate(nodes):
        if _name(node) not in _RESHAPES | _PACKS or not node.args:
            continue
        source = _traced(node.args[0])
        copy = _traced(node)
        later = nodes[time + 1 :]
        if source is None or copy is None or _share(source, copy):
            continue
        if _is_a_view_of_one_row(node, source, copy) and (
            _shows(source, copy, later) or _shows(copy, source, later)
        ):
            raise ValueError(
                f"whether {_name(node)} copies depends on a size that data decides, and a change "
                "in place shows it; use clone() or view() there"
            )


def _is_a_view_of_one_row(node: Node, source: Tensor, copy: Tensor) -> bool:
    open_sizes = [size for size in source.shape if isinstance(size, torch.SymInt)]
    if not open_sizes:
        return False
    known = example_sizes(open_sizes[0].node.shape_env)
    layouts = Layout.of(source), Layout.of(copy)
    sizes = {symbol: known.get(symbol, 1) for layout in layouts for symbol in layout.symbols}
    row = torch.empty_strided(*layouts[0].at(sizes), device="meta")
    if _name(node) in _PACKS:
        return bool(
            row.is_contiguous(
                memory_format=node.kwargs.get("memory_format", torch.contiguous_format)
            )
        )
    try:
        row.view(layouts[1].at(sizes)[0])
    except (RuntimeError, ValueError):
        return False
    return True


def _shows(written: Tensor, read: Tensor, nodes: list[Node]) -> bool:
    """Whether one of `nodes` writes to the memory of `written`, and then one reads the other."""
    times = (time for time, node in enumerate(nodes) if _share(_written_by(node), written))
    afterwards = nodes[next(times, len(nodes)) + 1 :]
    return any(_share(_traced(x), read) for node in afterwards for x in node.all_input_nodes)


def _written_by(node: Node) -> Tensor | None:
    is_in_place = (
        (_name(node).endswith("_") and node.target not in _PURE)
        or node.target in _WRITES
        or node.kwargs.get("inplace")
    )
    return _traced(node.args[0] if is_in_place and node.args else node.kwargs.get("out"))


def _name(node: Node) -> str:
    return node.target if node.op == "call_method" else name_of(node.target)


def _traced(node: Any) -> Tensor | None:
    value = node.meta.get("example_value") if isinstance(node, Node) else None
    return value if isinstance(value, Tensor) else None


def _share(a: Tensor | None, b: Tensor) -> bool:
    return a is not None and a.untyped_storage() is b.untyped_storage()
