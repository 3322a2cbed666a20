"""Which nodes of a graph we cannot compile. Each has a description: its operator, and why."""

import bisect
import operator
from collections.abc import Callable, Sequence, Set
from typing import Any

import torch
from sympy import Symbol
from torch import Tensor
from torch.fx import Graph, GraphModule, Node, map_arg

from relay_frontend.errors import UnsupportedOperatorError
from relay_frontend.pytorch.backend.layouts import Layout, is_view
from relay_frontend.pytorch.backend.naming import operator_of, set_layer
from relay_frontend.pytorch.backend.restating import (
    is_draw,
    is_random,
    reads_callers_memory,
    reads_hidden_memory,
)
from relay_frontend.pytorch.capture.exporting import gist
from relay_frontend.pytorch.internals import HigherOrderOperator
from relay_frontend.runtime.arrays import DTYPES

Left = dict[Node, str | None]  # with no description, a node does no work worth a mention


def plainly_refused(graph: Graph, known: Set[Symbol]) -> Left:
    """Those that need no attempt to tell. `known` are the sizes that the inputs give."""
    left: Left = {}
    for node in graph.nodes:
        if node.op != "call_function":
            continue
        if is_draw(node) and Layout.of(node.meta["val"]).symbols <= known:
            left[node] = None  # it follows another random operator, and must wait its turn
        elif is_random(node) or _has_a_body(node):
            left[node] = operator_of(node)
        elif reads_callers_memory(node):
            left[node] = described(node, "of an input's memory")
        elif reads_hidden_memory(node) and not (is_view(node) and _is_only_returned(node)):
            left[node] = described(node, "of a tensor that is not all of its memory")
    constants = graph.find_nodes(op="get_attr")
    edges = [*graph.find_nodes(op="placeholder"), *graph.output_node().all_input_nodes]
    for node in (*edges, *(n for n in constants if isinstance(n.meta.get("val"), Tensor))):
        if (reason := why_not_passed(node)) is not None:
            left |= {n: left.get(n) or described(n, reason) for n in touching(node)}
    return left


def why_not_passed(node: Node) -> str | None:
    """Why no compiled model can take or give the value of `node`; None if one can."""
    value = node.meta.get("val")
    if isinstance(value, Tensor):
        if (dtype := str(value.dtype).removeprefix("torch.")) not in DTYPES:
            return f"with dtype {dtype}"
        if value.device.type not in ("cpu", "cuda"):
            return f"on the device {value.device.type}"
        if value.layout != torch.strided:
            return f"with layout {value.layout}"
        return "of a negated view" if value.is_neg() else None
    if isinstance(value, torch.SymFloat) and not value.node.has_hint():
        return "with a float that data decides"  # each value would need a build of its own
    return None if isinstance(value, (int, float, *torch.types.py_sym_types)) else ""


def touching(node: Node) -> list[Node]:
    """The calls that make or read the value of `node`."""
    return [other for other in (node, *node.users) if other.op == "call_function"]


def described(node: Node, reason: str) -> str | None:
    return f"{operator_of(node)} {reason}".strip() if computes(node) else None


def computes(node: Node) -> bool:
    """Whether it does more than pick a result, view a tensor or work on sizes."""
    if node.op != "call_function" or node.target is operator.getitem or is_view(node):
        return False
    return isinstance(node.meta.get("val"), Tensor | tuple | list)


def refused_on_import(
    module: GraphModule, attempt: Callable[[GraphModule], object]
) -> dict[str, str]:
    """By name. `attempt` imports a graph with the inputs of `module`, and keeps its layers."""
    nodes = [node for node in module.graph.nodes if node.op == "call_function"]
    errors: dict[int, Exception] = {}

    def fails(count: int) -> bool:
        try:
            if part := _beginning(module, nodes[:count]):
                attempt(part)
        except Exception as error:  # export and the converters refuse in many ways
            errors[count] = error
        return count in errors

    if not fails(len(nodes)):
        return {}
    if named := _named_by(errors[len(nodes)], nodes):
        return named
    count = bisect.bisect_left(range(len(nodes)), True, key=fails)
    if named := _named_by(errors[count], nodes):
        return named
    culprit = nodes[count - 1]
    while culprit.target is operator.getitem:
        culprit = culprit.args[0]
    error = errors[count]
    cause = error.__cause__ if isinstance(error.__cause__, Exception) else error
    description = f"{operator_of(culprit)} [{gist(cause)}]"
    return {node.name: description for node in nodes if _call(node) == _call(culprit)}


def _beginning(module: GraphModule, nodes: Sequence[Node]) -> GraphModule | None:
    """Of its calls only `nodes`, each in a layer of its own name. None if it gives nothing."""
    graph = Graph()
    copies: dict[Node, Node] = {}
    for node in (*module.graph.find_nodes(op="placeholder"), *_constants(module), *nodes):
        copies[node] = graph.node_copy(node, copies.__getitem__)
        set_layer(copies[node], node.name)
    returned = module.graph.output_node().all_input_nodes
    results = [
        copies[node]
        for node in nodes
        if node in returned or (not node.users.keys() <= copies.keys() and _is_passed(node))
    ]
    graph.output(results)
    return GraphModule(module, graph) if results else None


def _constants(module: GraphModule) -> list[Node]:
    return module.graph.find_nodes(op="get_attr")


def _is_passed(node: Node) -> bool:
    return why_not_passed(node) is None


def _named_by(error: Exception, nodes: Sequence[Node]) -> dict[str, str]:
    if not isinstance(error, UnsupportedOperatorError):
        return {}
    names = {node.name for node in nodes}
    return {
        layer: description
        for description, layers in error.operators.items()
        for layer in layers
        if layer in names
    }


def _call(node: Node) -> tuple[Any, str]:
    """Equal for calls of one operator with the same options, on tensors of the same types."""
    return node.target, str(map_arg((node.args, node.kwargs), lambda x: x.meta.get("val", x)))


def _has_a_body(node: Node) -> bool:
    """Such as a loop, or what AOTAutograd wraps around an operator that writes or has effects."""
    is_cond = node.target is torch.ops.higher_order.cond
    return isinstance(node.target, HigherOrderOperator) and not is_cond


def _is_only_returned(node: Node) -> bool:
    users = node.users
    return all(x.op == "output" or (is_view(x) and _is_only_returned(x)) for x in users)
