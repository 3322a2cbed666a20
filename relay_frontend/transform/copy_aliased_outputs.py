"""The outputs are the caller's, so none may share memory with an input, a weight or another."""

from dataclasses import replace

from relay_frontend.graph.ir import Graph, Node, Value
from relay_frontend.op.elementwise import elementwise
from relay_frontend.op.movement import reshape
from schedules.planning.options import BuildOptions


def copy_aliased_outputs(graph: Graph, _: BuildOptions) -> Graph:
    owners: dict[Value, Value] = {}
    for node in graph.nodes:
        if isinstance(node, Node) and node.operator is reshape:
            owners[node.outputs[0]] = owners.get(node.inputs[0], node.inputs[0])
    result = replace(graph, nodes=list(graph.nodes), outputs=[])
    taken = set(graph.inputs)
    for value in graph.outputs:
        owner = owners.get(value, value)
        output = value
        if owner.is_constant or owner in taken:
            output = result.emit(
                elementwise, value, function="cast", dtype=value.dtype, layer="output"
            )
            output.is_constant = False
        taken.add(owner)
        result.outputs.append(output)
    return result
