"""A batch norm is a multiplication and an addition, whose operands are worked out once."""

from relay_frontend.graph.ir import Graph, Node, Value
from relay_frontend.op.elementwise import elementwise
from relay_frontend.op.movement import reshape
from relay_frontend.op.normalization import batch_norm, norm_scale
from schedules.planning.options import BuildOptions


def split_batch_norms(graph: Graph, _: BuildOptions) -> Graph:
    return graph.rewritten(_split)


def _split(graph: Graph, node: Node) -> list[Value] | None:
    if node.operator is not batch_norm:
        return None
    data, mean, variance, weight, bias = node.inputs
    layer = node.layer

    def apply(function: str, *operands: Value) -> Value:
        return graph.emit(elementwise, *operands, function=function, dtype=data.dtype, layer=layer)

    def by_channel(vector: Value) -> Value:
        return graph.emit(reshape, vector, [*vector.shape, *[1] * len(data.shape[2:])], layer=layer)

    scale = graph.emit(norm_scale, variance, weight, node.options["eps"], layer=layer)
    if not mean.is_constant:  # a flat batch has a huge scale, which would magnify the rounding
        centred = apply("sub", data, by_channel(mean))
        return [apply("add", apply("mul", centred, by_channel(scale)), by_channel(bias))]
    shift = apply("sub", bias, apply("mul", mean, scale))
    return [apply("add", apply("mul", data, by_channel(scale)), by_channel(shift))]
