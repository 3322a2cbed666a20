"""Drop what no output needs."""

from dataclasses import replace

from relay_frontend.graph.ir import Graph, KernelCall, Node, Value
from relay_frontend.op.kinds import Kind
from relay_frontend.op.registry import with_one_result
from schedules.planning.options import BuildOptions


def remove_dead_nodes(graph: Graph, _: BuildOptions) -> Graph:
    needed = set(graph.outputs)
    kept: list[Node | KernelCall] = []
    for node in reversed(graph.nodes):
        assert isinstance(node, Node)
        used = [value for value in node.outputs if value in needed]
        if used or node.kind is Kind.SIZES:
            needed.update(node.inputs)
            kept.append(_giving(node, used[0]) if len(used) == 1 < len(node.outputs) else node)
    weights = {value: array for value, array in graph.weights.items() if value in needed}
    return replace(graph, nodes=kept[::-1], weights=weights)


def _giving(node: Node, result: Value) -> Node:
    options = node.options | {"result": node.outputs.index(result)}
    return replace(node, operator=with_one_result(node.operator), options=options, outputs=[result])
