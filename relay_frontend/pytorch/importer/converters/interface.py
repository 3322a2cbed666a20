"""What a converter is written against: its table, and what it can ask of PyTorch's trace."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch.fx import Node, map_arg
from tvm import relax

from relay_frontend.importing.builder import Builder
from relay_frontend.pytorch.dtypes import dtype_name
from relay_frontend.pytorch.nodes import layer_of
from topi_ext.language.dtypes import arithmetic_type

Converter = TypeVar("Converter", bound=Callable[..., Any])

CONVERTERS: dict[str, Callable[..., Any]] = {}


def converts(*overloads: str) -> Callable[[Converter], Converter]:
    """Register a converter for "add.Tensor", "relu" (the default overload) or "lib::name"."""

    def register(converter: Converter) -> Converter:
        for overload in overloads:
            namespace, _, name = overload.rpartition("::")
            suffix = "" if "." in name else ".default"
            CONVERTERS[f"{namespace or 'aten'}.{name}{suffix}"] = converter
        return converter

    return register


class Context(Builder):
    """The graph under construction, and the node that is being converted.

    `require(condition, reason)` takes a condition on the traced sizes.
    """

    def __init__(
        self, parameters: Sequence[relax.Var], require: Callable[[bool | torch.SymBool, str], None]
    ) -> None:
        super().__init__(parameters)
        self.require = require

    def start(self, node: Node, origin: Node) -> None:
        """Turn to `node`, which is `origin` in the user's model or a part of it."""
        self._node = node
        self.enter(origin.name, layer_of(origin))

    @property
    def traced(self) -> Any:
        """PyTorch's fake result: its dtype and symbolic sizes."""
        return self._node.meta["val"]

    @property
    def traced_args(self) -> Any:
        return map_arg(self._node.args, lambda node: node.meta["val"])

    @property
    def dtype(self) -> str:
        """Float32 for a 16-bit float: see `rounding.py`. For a complex type, that of its parts."""
        first = self.traced if isinstance(self.traced, torch.Tensor) else self.traced[0]
        return arithmetic_type(dtype_name(first.dtype.to_real(), "the result"))
