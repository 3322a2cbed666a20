"""Writes whose reach depends on the sizes.

`contiguous`, `reshape` and their like return a view where the strides allow one, and else a copy.
The graph keeps what they did for the example, which shows if one side is then changed in place.
"""

import itertools
import math
import operator
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import sympy
import torch
from torch.export import ExportedProgram
from torch.fx import Graph, Node

from relay_frontend.pytorch.capture.mutation import is_undeclared_view, written_by
from relay_frontend.pytorch.capture.size_guards import any_value, shape_env_of
from relay_frontend.pytorch.internals import OpOverload, example_sizes, schema_of, tree_leaves
from relay_frontend.pytorch.nodes import name_of, named_arguments, place_of

_RESHAPES = {"reshape", "reshape_as", "flatten"}
_BLOCKS = {"wrap_with_autocast", "wrap_with_set_grad_enabled"}


def aliasing_conditions(program: ExportedProgram) -> dict[Any, str]:
    """What must hold of the sizes for each write to reach what it did in the example, and why."""
    example = {any_value(s): size for s, size in example_sizes(shape_env_of(program)).items()}
    conditions = {}
    for node in _observed_views(program.graph):
        if (is_view := _when_a_view(node)) in (sympy.true, sympy.false):
            continue
        reason = (
            f"whether {place_of(node)} copies depends on the sizes, and a change in place shows "
            "it; use clone() or view() there"
        )
        if not is_view.free_symbols <= example.keys():
            raise ValueError(f"{reason}, since data decides those sizes")
        is_empty = sympy.Eq(math.prod(_sizes(node)), 0)
        conditions[is_empty | (is_view if is_view.xreplace(example) else ~is_view)] = reason
    return conditions


def _inlined(graph: Graph, same: dict[Node, Any]) -> Iterator[Node]:
    """The nodes in the order in which they run. `same` gets what enters and leaves each block."""
    for node in graph.nodes:
        if name_of(node.target) in _BLOCKS and node.op == "call_function":
            block, *operands = itertools.dropwhile(lambda x: not isinstance(x, Node), node.args)
            body = getattr(graph.owning_module, block.target).graph  # type: ignore[union-attr]
            same.update(zip(body.find_nodes(op="placeholder"), operands))
            results = tree_leaves(body.output_node().args)
            same.update({user: results[user.args[1]] for user in node.users if user.args[1:]})
            yield from _inlined(body, same)
        yield node


def _observed_views(graph: Graph) -> list[Node]:
    """The views with a write on one side and then a read on the other, and those they view."""
    same: dict[Node, Any] = {}
    nodes = list(_inlined(graph, same))
    writes = [
        (time, written)
        for time, node in enumerate(nodes)
        for written in written_by(node.target, node.args, node.kwargs)
    ]
    if not writes:
        return []
    times = {node: time for time, node in enumerate(nodes)}
    lineage: dict[Node, list[Node]] = {}  # from the owner of its memory down to the node
    family = defaultdict[Node, list[Node]](list)
    for node in nodes:
        lineage[node] = [*lineage.get(same.get(node, _viewed_by(node)), ()), node]
        family[lineage[node][0]].append(node)

    def last_read(node: Node) -> int:
        is_the_callers = node.op == "placeholder" and node not in same
        return len(nodes) if is_the_callers else max(map(times.__getitem__, node.users), default=0)

    observed: dict[Node, None] = {}
    for time, written in writes:
        for read in family[lineage[written][0]]:
            if last_read(read) > time:
                for view in set(lineage[written]) ^ set(lineage[read]):
                    if times[view] < time and _may_copy(view):
                        observed |= dict.fromkeys(filter(_may_copy, lineage[view]))
    return sorted(observed, key=times.__getitem__)


def _viewed_by(node: Node) -> Node | None:
    """The node whose memory `node` may share."""
    source = node.args[0] if node.op == "call_function" and node.args else None
    if not isinstance(source, Node):
        return None
    if node.target is operator.getitem:
        return source if _viewed_by(source) else None
    if not isinstance(node.target, OpOverload):
        return None
    if written := written_by(node.target, node.args, node.kwargs):
        return written[0]  # type: ignore[no-any-return]
    dtypes = {getattr(side.meta.get("val"), "dtype", None) for side in (node, source)}
    if name_of(node.target) in ("to", "type_as") and len(dtypes) > 1:
        return None
    is_declared = any(result.alias_info for result in schema_of(node.target).returns)
    return source if is_declared or is_undeclared_view(node) else None


def _may_copy(node: Node) -> bool:
    is_named = name_of(node.target) in {*_RESHAPES, "contiguous", "ravel", "to"}
    return is_named and _viewed_by(node) is not None


def _when_a_view(node: Node) -> Any:
    source: Any = node.args[0]
    sizes = _sizes(source)
    strides = [any_value(stride) for stride in source.meta["val"].stride()]
    if name_of(node.target) in _RESHAPES:
        return _can_view(sizes, strides, _sizes(node))
    memory_format = named_arguments(node).get("memory_format")
    if name_of(node.target) == "to":
        # It goes by the format that the strides suggest, which sizes of 1 make ambiguous.
        is_asked = memory_format not in (None, torch.preserve_format) and len(sizes) in (4, 5)
        return sympy.And(*(sympy.Ne(size, 1) for size in sizes if is_asked and size.free_symbols))
    axes = list(range(len(sizes)))
    if memory_format in (torch.channels_last, torch.channels_last_3d):
        axes.append(axes.pop(1))
    return _is_packed([sizes[axis] for axis in axes], [strides[axis] for axis in axes])


def _is_packed(sizes: list[Any], strides: list[Any]) -> Any:
    return sympy.And(
        *(
            sympy.Eq(size, 1) | _equal(stride, math.prod(sizes[axis + 1 :]))
            for axis, (size, stride) in enumerate(zip(sizes, strides))
        )
    )


def _can_view(sizes: list[Any], strides: list[Any], shape: list[Any]) -> Any:
    """Wherever two neighbouring axes do not run on in memory, the new shape must break too."""
    breaks = [math.prod(shape[axis:]) for axis in range(len(shape))]
    return sympy.And(
        *(
            sympy.Or(
                sympy.Eq(sizes[outer], 1),
                sympy.Eq(sizes[inner], 1),
                *(sympy.Ne(between, 1) for between in sizes[outer + 1 : inner]),
                _equal(strides[outer], sizes[inner] * strides[inner]),
                *(_equal(math.prod(sizes[inner:]), length) for length in breaks),
            )
            for inner in range(len(sizes))
            for outer in range(inner)
        )
    )


def _equal(a: Any, b: Any) -> Any:
    """For a tensor that is not empty, in whose strides `max(1, size)` is the size."""
    difference = sympy.sympify(a - b).replace(
        lambda part: type(part).__name__ == "Max" and len(part.args) == 2 and 1 in part.args,
        lambda part: math.prod(part.args),
    )
    return sympy.Eq(sympy.expand(difference), 0)


def _sizes(node: Node) -> list[Any]:
    return [any_value(size) for size in node.meta["val"].shape]
