"""The operators and layers of AOTAutograd's flat graphs, by the names that users know."""

import re

from torch.fx import Graph, Node

from relay_frontend.pytorch.internals import OpOverload
from relay_frontend.pytorch.nodes import operator_name


def operator_of(node: Node) -> str:
    """An operator that writes or has effects is an argument of the one that wraps it."""
    wrapped = (arg for arg in node.args if isinstance(arg, OpOverload))
    return operator_name(next(wrapped, node.target))


def layer_of(node: Node) -> str:
    """Nodes remember the layers that TorchDynamo saw."""
    stack = node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack")
    source = list(stack.values())[-1][0] if stack else ""  # such as "L['self']._modules['head']"
    return ".".join(w for w in re.findall(r"\w+", source)[2:] if w != "_modules")


def set_layer(node: Node, layer: str) -> None:
    """As export would, which keeps these notes of a graph that is interpreted."""
    node.meta["nn_module_stack"] = {"": ("", ""), "layer": (layer, "")}


def name_layers(graph: Graph) -> None:
    for node in graph.nodes:
        if node.meta.get("nn_module_stack"):
            set_layer(node, layer_of(node))
