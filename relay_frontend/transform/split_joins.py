"""A join of very many parts is a join of shorter joins.

One kernel for them all would take time and memory to compile that grow with their number's square.
"""

from collections.abc import Sequence

from relay_frontend.graph.ir import Graph, Node, Value
from relay_frontend.op.movement import concat
from schedules.planning.options import BuildOptions

_MOST_PARTS = 64  # more than any DenseNet joins
_PARTS_A_PIECE = 12  # few enough for the views that make them to fuse into its kernel


def split_joins(graph: Graph, _: BuildOptions) -> Graph:
    return graph.rewritten(_split)


def _split(graph: Graph, node: Node) -> list[Value] | None:
    if node.operator is not concat or len(node.inputs) <= _MOST_PARTS:
        return None

    def joined(parts: Sequence[Value]) -> Value:
        return graph.emit(concat, *parts, **node.options, layer=node.layer)

    parts = node.inputs
    while len(parts) > _PARTS_A_PIECE:
        starts = range(0, len(parts), _PARTS_A_PIECE)
        parts = [joined(parts[start : start + _PARTS_A_PIECE]) for start in starts]
    return [joined(parts)]
