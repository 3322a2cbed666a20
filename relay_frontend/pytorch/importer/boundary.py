"""The tensors that an exported program takes and returns: their order, names and nesting."""

from dataclasses import dataclass
from typing import Any

import torch
from torch.export.graph_signature import InputKind
from torch.fx import Node

from relay_frontend.pytorch.capture.program import Capture
from relay_frontend.pytorch.internals import pytree
from relay_frontend.runtime import structure


@dataclass(frozen=True)
class Boundary:
    """One side of a model: its flat tensors by name, and how they nest."""

    nodes: dict[str, Node]
    structure: structure.Tree


def user_inputs(captured: Capture) -> list[Node]:
    """The placeholder of each leaf of the examples, tensor or not."""
    specs = captured.program.graph_signature.input_specs
    placeholders = captured.program.graph.find_nodes(op="placeholder")
    return [node for node, spec in zip(placeholders, specs) if spec.kind == InputKind.USER_INPUT]


def inputs_of(captured: Capture) -> Boundary:
    leaves = []
    for node in user_inputs(captured):
        value = node.meta.get("val")
        if isinstance(value, torch.SymInt):
            raise ValueError(f"input {node.name!r} is a dynamic integer; pass it as a tensor")
        leaves.append(node if isinstance(value, torch.Tensor) else value)
    args, kwargs = pytree.tree_unflatten(leaves, captured.program.call_spec.in_spec)
    tree, nodes = structure.describe_call(args, kwargs, captured.parameters, _is_node)
    layouts = {leaves[place]: layout for place, layout in captured.layouts.items()}
    for leaf, node in zip(structure.tensors_in(tree), nodes, strict=True):
        leaf.update(layouts.get(node, {}))
    return Boundary(_by_name(_leaf_names(tree, ""), nodes), tree)


def outputs_of(captured: Capture) -> Boundary:
    (leaves,) = captured.program.graph.output_node().args
    return returning(pytree.tree_unflatten(leaves, captured.program.call_spec.out_spec))


def returning(result: Any) -> Boundary:
    """The boundary of `result`, a nest of graph nodes."""
    tree, nodes = structure.describe(result, _is_node)
    return Boundary(_by_name(_leaf_names(tree, "" if "keys" in tree else "output"), nodes), tree)


def _is_node(value: Any) -> bool:
    return isinstance(value, Node)


def _leaf_names(tree: structure.Tree, prefix: str) -> list[str]:
    if tree["kind"] == "tensor":
        return [prefix]
    items = tree.get("items", [])
    keys = tree.get("keys", range(len(items)))
    return [
        name
        for key, item in zip(keys, items)
        for name in _leaf_names(item, f"{prefix}_{key}" if prefix else str(key))
    ]


def _by_name(names: list[str], nodes: list[Node]) -> dict[str, Node]:
    named: dict[str, Node] = {}
    for name, node in zip(names, nodes, strict=True):
        while name in named:
            name += "_"
        named[name] = node
    return named
