"""An operator with a schedule of its own for the target is a kernel of its own, as declared."""

from dataclasses import replace

from relay_frontend.graph.ir import Graph, KernelCall, Node
from schedules.planning.options import BuildOptions
from schedules.planning.own_declaration import SCHEDULED, OwnDeclaration


def mark_own_schedules(graph: Graph, options: BuildOptions) -> Graph:
    kind = options.target.kind.name

    def marked(node: Node | KernelCall) -> Node | KernelCall:
        assert isinstance(node, Node)
        own = node.operator.compute
        if not isinstance(own, OwnDeclaration) or kind not in own.schedules:
            return node
        return replace(node, options=node.options | {SCHEDULED: kind})

    return replace(graph, nodes=list(map(marked, graph.nodes)))
