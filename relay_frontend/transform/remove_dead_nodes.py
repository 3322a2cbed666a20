"""Drop what no output needs."""

from dataclasses import replace

from relay_frontend.transform.graph import Graph
from relay_frontend.transform.settings import Settings


def remove_dead_nodes(graph: Graph, _: Settings) -> Graph:
    needed, kept = set(graph.outputs), []
    for node in reversed(graph.nodes):
        if needed.intersection(node.outputs):
            needed.update(node.inputs)
            kept.append(node)
    weights = {value: array for value, array in graph.weights.items() if value in needed}
    return replace(graph, nodes=kept[::-1], weights=weights)
