"""A graph's nodes: their names, and the order in which they run."""

import graphlib
from collections.abc import Iterator, Sequence

from onnx import NodeProto

from relay_frontend.onnx.reading import domain_of, graphs_in


def operator_of(node: NodeProto) -> str:
    return f"{domain_of(node)}::{node.op_type}".removeprefix("::")


def layer_of(node: NodeProto) -> str:
    """PyTorch's "/layer1/conv/Conv" gets dots, so that `precision` can name its beginnings."""
    return str(node.name or next(iter(node.output), "")).strip("/").replace("/", ".")


def names_read(node: NodeProto) -> Iterator[str]:
    """With those that its branches read, of which some are their own."""
    yield from filter(None, node.input)
    for graph in graphs_in(node):
        yield from (output.name for output in graph.output)
        yield from (name for inner in graph.node for name in names_read(inner))


def needed_nodes(nodes: Sequence[NodeProto], outputs: Sequence[str]) -> list[NodeProto]:
    """In the file's order, unless an editor left one before a node that it reads."""
    makers: dict[str, int] = {}
    for place, node in enumerate(nodes):
        for name in filter(None, node.output):
            if makers.setdefault(name, place) != place:
                raise ValueError(f"two nodes of the model make {name!r}")
    sources: dict[int, set[int]] = {}
    pending = [makers[name] for name in outputs if name in makers]
    while pending:
        if (place := pending.pop()) not in sources:
            sources[place] = {makers[name] for name in names_read(nodes[place]) if name in makers}
            pending += sources[place]
    if all(source < place for place in sources for source in sources[place]):
        return [nodes[place] for place in sorted(sources)]
    try:
        return [nodes[place] for place in graphlib.TopologicalSorter(sources).static_order()]
    except graphlib.CycleError as error:
        raise ValueError(
            f"the node {layer_of(nodes[error.args[1][0]])} reads its own result"
        ) from None
