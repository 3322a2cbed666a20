"""A kernel writes straight into the padded buffer that its reader wants."""

from dataclasses import replace
from functools import partial

from relay_frontend.graph.ir import Graph, Node
from relay_frontend.op.convolution import conv2d, convolution
from relay_frontend.op.movement import pad
from relay_frontend.op.narrow import narrow_product
from relay_frontend.transform.join_in_place import ends_of_kernels
from schedules.planning.algorithms import stores_border
from schedules.planning.options import BuildOptions
from topi_ext.language.sizes import per_axis


def pad_in_place(graph: Graph, options: BuildOptions) -> Graph:
    readers = graph.readers()
    result = graph.emptied()
    fresh = {value for value in ends_of_kernels(graph, readers) if len(readers[value]) == 1}
    for node in graph.nodes:
        assert isinstance(node, Node)
        if node.operator in (conv2d, convolution, narrow_product) and node.inputs[0] in fresh:
            node = _padded_first(result, node, options)
        result.nodes.append(node)
    return replace(result, outputs=graph.outputs)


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
