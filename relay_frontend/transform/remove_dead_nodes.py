"""Drop what no output needs."""

from dataclasses import replace

from relay_frontend.graph.ir import Graph, KernelCall, Node, Value
from relay_frontend.op.kinds import Kind
from relay_frontend.op.registry import with_one_result
from relay_frontend.own_operators import giving_only
from schedules.planning.options import BuildOptions
from schedules.planning.own_declaration import SCHEDULED, OwnDeclaration


def remove_dead_nodes(graph: Graph, _: BuildOptions) -> Graph:
    needed = set(graph.outputs)
    kept: list[Node | KernelCall] = []
    for node in reversed(graph.nodes):
        assert isinstance(node, Node)
        used = [value for value in node.outputs if value in needed]
        if used or node.kind is Kind.SIZES:
            needed.update(node.inputs)
            may_drop = len(used) == 1 < len(node.outputs) and SCHEDULED not in node.options
            kept.append(_giving(node, used[0]) if may_drop else node)
    weights = {value: array for value, array in graph.weights.items() if value in needed}
    return replace(graph, nodes=kept[::-1], weights=weights)


def _giving(node: Node, result: Value) -> Node:
    if isinstance(node.operator.compute, OwnDeclaration):
        operator = giving_only(node.operator, node.outputs.index(result))
        return replace(node, operator=operator, outputs=[result])
    options = node.options | {"result": node.outputs.index(result)}
    return replace(node, operator=with_one_result(node.operator), options=options, outputs=[result])
