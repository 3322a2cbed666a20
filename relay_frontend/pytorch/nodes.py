"""Questions about one node of an exported graph."""

from collections.abc import Iterable
from typing import Any

from torch.fx import Node

from relay_frontend.pytorch.internals import OpOverload, schema_of

_SHAPE_ONLY = {
    **dict.fromkeys(("empty_like", "zeros_like", "ones_like", "full_like"), 0),
    **dict.fromkeys(("new_empty", "new_zeros", "new_ones", "new_full"), 0),
    **dict.fromkeys(("type_as", "view_as", "reshape_as", "expand_as"), 1),
}


def operator_name(target: Any) -> str:
    """The name that users know an operator by: "aten.relu", with no overload."""
    if isinstance(target, OpOverload):
        return str(target.overloadpacket)
    return str(getattr(target, "__name__", target))


def name_of(function: Any) -> str:
    """The bare name of a torch function, method or operator: "relu" for each spelling of it."""
    return str(getattr(function, "__name__", "")).partition(".")[0]


def layer_of(node: Node) -> str:
    """The path of the innermost module that ran `node`; "" for the model's own `forward`."""
    stack = node.meta.get("nn_module_stack") or {"": ("", None)}
    path: str = list(stack.values())[-1][0]
    return path


def named_arguments(node: Node) -> dict[str, Any]:
    """An operator's arguments by name, in the order of its schema, with defaults filled in."""
    assert isinstance(node.target, OpOverload)
    return {
        parameter.name: node.args[index]
        if index < len(node.args)
        else node.kwargs.get(parameter.name, parameter.default_value)
        for index, parameter in enumerate(schema_of(node.target).arguments)
    }


def shape_only_argument(target: Any) -> int | None:
    """The place of the tensor, if any, of which an operator reads the shape and dtype alone."""
    return _SHAPE_ONLY.get(name_of(target))


def place_of(node: Node) -> str:
    return f"{operator_name(node.target)} (in {layer_of(node) or 'forward'})"


def ancestors(nodes: Iterable[Node]) -> set[Node]:
    """`nodes`, and all that they are computed from."""
    found = set()
    pending = list(nodes)
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            pending += node.all_input_nodes
    return found
