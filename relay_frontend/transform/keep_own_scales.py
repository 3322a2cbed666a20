"""A layer that the model has quantised multiplies those integers, if that is exact and faster."""

from collections.abc import Sequence
from dataclasses import replace

from relay_frontend.graph.constant_values import Constants
from relay_frontend.graph.ir import Graph, Node, Value
from relay_frontend.op.narrow import dequantize
from relay_frontend.precision.ceilings import fastest_of
from relay_frontend.precision.own_scales import QuantisedLayer
from schedules.backends import backend_of
from schedules.kernel.estimate import typical_sizes
from schedules.planning.options import BuildOptions


def keep_own_scales(graph: Graph, options: BuildOptions) -> Graph:
    has_scales = any(isinstance(n, Node) and n.operator is dequantize for n in graph.nodes)
    if graph.do_weights_change or not has_scales:
        return graph
    constants = Constants(graph.weights)
    makers: dict[Value, Node] = {}

    def rewrite(new: Graph, node: Node) -> Sequence[Value] | None:
        constants.follow(new)
        makers[node.outputs[0]] = node
        quantised = QuantisedLayer.of(node, makers, constants)
        if quantised is None or quantised.layer.is_depthwise:
            return None
        sizes = quantised.layer.sizes(options.winograd)
        offered = backend_of(options.target).arithmetics(sizes, options.target)
        best = fastest_of(a for a in offered if a.kind == "float32" or quantised.is_exact_in(a))
        return None if best.kind == "float32" else [quantised.emit(new, best)]

    with typical_sizes(graph.example_sizes):
        return replace(graph, weights=dict(graph.weights)).rewritten(rewrite)
