"""A kernel writes straight into the padded or joined buffer that its reader wants."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from relay_frontend.graph.ir import Graph, KernelCall, Node, Value
from relay_frontend.op.convolution import conv2d, convolution
from relay_frontend.op.kinds import Kind
from relay_frontend.op.movement import concat, overlay, pad, place
from relay_frontend.op.narrow import narrow_product
from schedules.planning.algorithms import stores_border
from schedules.planning.options import BuildOptions
from topi_ext.language.sizes import per_axis, volume
from topi_ext.tensor.movement import replaced

Readers = Mapping[Value, Sequence[Node | KernelCall | None]]


def write_in_place(graph: Graph, options: BuildOptions) -> Graph:
    readers = graph.readers()
    result = graph.emptied()
    fresh = _ends_of_kernels(graph, readers)
    for node in graph.nodes:
        assert isinstance(node, Node)
        if node.operator is concat and _is_worth_placing(node, fresh, readers):
            node = _overlaid(result, node)
        elif node.operator in (conv2d, convolution, narrow_product) and node.inputs[0] in fresh:
            node = _padded_first(result, node, options)
        result.nodes.append(node)
    return replace(result, outputs=graph.outputs)


def _ends_of_kernels(graph: Graph, readers: Readers) -> set[Value]:
    """What an anchor or its epilogue makes, for one reader."""
    found: set[Value] = set()
    for node in graph.nodes:
        assert isinstance(node, Node)
        value, *others = node.outputs
        is_anchor = node.kind is Kind.ANCHOR
        is_epilogue = node.kind is Kind.ELEMENTWISE and not found.isdisjoint(node.inputs)
        if (is_anchor or is_epilogue) and len(readers.get(value, ())) == 1:
            found.update([] if others or value.is_constant else [value])
    return found


def _is_worth_placing(node: Node, fresh: set[Value], readers: Readers) -> bool:
    """An elementwise reader would fuse with the copy, which then costs nothing."""
    (whole,) = node.outputs
    users = readers[whole]
    if not whole.is_static or all(getattr(u, "kind", None) is Kind.ELEMENTWISE for u in users):
        return False
    saved = sum(volume(part.shape) for part in node.inputs if part in fresh)
    return bool(
        saved and 2 * saved >= volume(whole.shape) and all(0 not in v.shape for v in node.inputs)
    )


def _overlaid(graph: Graph, node: Node) -> Node:
    axis = node.options["axis"]
    (whole,) = node.outputs
    zeros = [0] * len(whole.shape)
    parts, start = list[Value](), 0
    for part in node.inputs:
        end = start + part.shape[axis]
        sides = replaced(zeros, axis, start), replaced(zeros, axis, whole.shape[axis] - end)
        parts.append(graph.emit(place, part, *sides, layer=node.layer))
        parts[-1].is_constant = False
        start = end
    return Node(overlay, parts, {}, node.outputs, node.layer, Kind.OVERLAY)


def _padded_first(graph: Graph, node: Node, options: BuildOptions) -> Node:
    """The padding as an operator of its own, which the kernel before it then takes in."""
    if node.options.get("layout") == "NCHW" or isinstance(node.options["padding"], str):
        return node
    image = node.inputs[0]
    sides = (0, *per_axis(node.options["padding"], len(image.shape) - 2, "padding", minimum=0), 0)
    types = [(value.shape, value.dtype) for value in node.inputs]
    if not any(sides) or not stores_border(
        partial(node.operator.declare, types, node.options), options
    ):
        return node
    padded = graph.emit(pad, image, sides, sides, node.options.get("fill", 0), layer=node.layer)
    return replace(node, inputs=[padded, *node.inputs[1:]], options={**node.options, "padding": 0})
