"""A table apart from that of real converters, so that none of those is given a complex tensor."""

from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Node

from relay_frontend.pytorch.importer.converters.interface import Converter
from relay_frontend.pytorch.internals import tree_leaves

COMPLEX_CONVERTERS: dict[str, Callable[..., Any]] = {}


def full_name(overload: str) -> str:
    namespace, _, name = overload.rpartition("::")
    return f"{namespace or 'aten'}.{name}{'' if '.' in name else '.default'}"


def converts_complex(*overloads: str) -> Callable[[Converter], Converter]:
    """As `converts`. `ctx.dtype` is that of the result's parts."""

    def register(converter: Converter) -> Converter:
        COMPLEX_CONVERTERS.update(dict.fromkeys(map(full_name, overloads), converter))
        return converter

    return register


def complex_type_in(node: Node) -> str | None:
    """The dtype of a complex result or operand of `node`, if it has one."""
    traced = [own.meta.get("val") for own in (node, *node.all_input_nodes)]
    for value in tree_leaves((traced, node.args, node.kwargs)):
        if isinstance(value, torch.Tensor) and value.is_complex():
            return str(value.dtype).removeprefix("torch.")
        if isinstance(value, complex):
            return "complex"
    return None
