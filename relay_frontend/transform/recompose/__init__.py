"""Activations, norms and attention that an exporter or an author wrote out are put together again.

Each rule looks back from one node, and gives the value that replaces its result, or None.
"""

from collections import Counter
from collections.abc import Callable, Sequence

from relay_frontend.graph.ir import Graph, Node, Value
from relay_frontend.transform.recompose import activations, attention, layers, norms
from relay_frontend.transform.recompose.matching import Match
from schedules.planning.options import BuildOptions

RULES: Sequence[Callable[[Match, Value], Value | None]] = (
    activations.gated,
    activations.softmax,
    norms.layer_norm,
    norms.group_norm,
    norms.with_affine,
    attention.swapped_axes,
    attention.attention,
    attention.transposed_attention,
    layers.unflattened,
)


def recompose(graph: Graph, _: BuildOptions) -> Graph:
    makers: dict[Value, Node] = {}
    reads = Counter({value: len(readers) for value, readers in graph.readers().items()})

    def rewrite(new: Graph, node: Node) -> list[Value] | None:
        (result, *others), emitted = node.outputs, len(new.nodes)
        makers[result] = node
        if others or result.is_constant or not result.dtype.startswith("float"):
            return None
        for rule in RULES:
            if found := rule(Match(new, makers, reads, node), result):
                for added in new.nodes[emitted:]:
                    assert isinstance(added, Node)
                    makers[added.outputs[0]] = added
                    reads[added.outputs[0]] = reads[result] if found in added.outputs else 1
                return [found]
        return None

    return graph.rewritten(rewrite)
