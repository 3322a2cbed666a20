"""What a converter can ask of PyTorch's trace, beyond reading its arguments."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import Node, map_arg
from tvm import relax

from relay_frontend.importing.builder import Builder
from relay_frontend.pytorch.dtypes import dtype_name
from relay_frontend.pytorch.nodes import layer_of
from topi_ext.language.dtypes import arithmetic_type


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
        """Float32 for a 16-bit float: see `rounding.py`."""
        first = self.traced if isinstance(self.traced, torch.Tensor) else self.traced[0]
        return arithmetic_type(dtype_name(first.dtype, "the result"))
