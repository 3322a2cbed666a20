"""A layer that treats each pixel or token alike."""

import math

from relay_frontend.graph.ir import Graph, Node, Value
from relay_frontend.op.convolution import conv2d, convolution
from relay_frontend.op.matmul import linear
from schedules.kernel.estimate import number_at
from topi_ext.language.sizes import per_axis


def is_pointwise(node: Node) -> bool:
    if node.operator not in (conv2d, convolution):
        return node.operator is linear and len(node.inputs[0].shape) > 1
    options = node.options
    kernel = node.inputs[1].shape[2:]
    steps = [*kernel, *per_axis(options["stride"], len(kernel), "stride", 1), options["groups"]]
    is_unpadded = options["padding"] in (0, (0,) * len(kernel), "valid", "same")
    return max(steps) == 1 and is_unpadded


def channel_axis(layer: Node) -> int:
    return 1 if layer.options.get("layout") == "NCHW" else len(layer.inputs[0].shape) - 1


def has_fixed_floats(node: Node) -> bool:
    """Whether a layer is in float32, with a constant weight and bias."""
    return node.outputs[0].dtype == "float32" and all(v.is_constant for v in node.inputs[1:])


def typical_volume(graph: Graph, value: Value) -> float | None:
    """At the example's sizes, if those decide it."""
    sizes = [number_at(size, graph.example_sizes) for size in value.shape]
    known = [size for size in sizes if size is not None]
    return math.prod(known) if len(known) == len(sizes) else None
