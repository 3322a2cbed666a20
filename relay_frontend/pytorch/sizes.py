"""Control over what PyTorch assumes and records about symbolic sizes while it traces."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import torch
import torch.nn.functional as F
from torch._guards import detect_fake_mode
from torch.export import ExportedProgram
from torch.fx.experimental import _config
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.overrides import TorchFunctionMode

aten = torch.ops.aten


def shape_env_of(program: ExportedProgram) -> ShapeEnv:
    mode = detect_fake_mode([node.meta.get("val") for node in program.graph.nodes])
    return mode.shape_env if mode and mode.shape_env else ShapeEnv()


def any_size() -> AbstractContextManager[Any]:
    """Trace without assuming that a size is at least 2, nor that an example's 0 or 1 is fixed."""
    patch: AbstractContextManager[Any] = _config.patch(backed_size_oblivious=True)  # type: ignore[attr-defined]
    return patch


def without_guards(shape_env: ShapeEnv) -> AbstractContextManager[Any]:
    return shape_env.suppress_guards()


@contextmanager
def recording_guards(shape_env: ShapeEnv) -> Iterator[None]:
    """Export freezes its guards, after which a branch on a size would go unrecorded."""
    frozen, shape_env.frozen = shape_env.frozen, False
    try:
        with any_size():
            yield
    finally:
        shape_env.frozen = frozen


class IgnoreLayoutGuards(TorchFunctionMode):
    """Drops the guards by which PyTorch picks strides, and which would forbid sizes 0 and 1.

    Each function here becomes the same node at any size, and its converter states what it needs.
    """

    _FUNCTIONS = frozenset(
        {
            torch.conv2d,
            torch.flatten,
            torch.Tensor.contiguous,
            torch.Tensor.flatten,
            F.avg_pool2d,
            F.max_pool2d,
            F.unfold,
            *(aten.conv2d.default, aten.convolution.default, aten.im2col.default),
            *(aten.avg_pool2d.default, aten.max_pool2d.default),
            *(aten.contiguous.default, aten.flatten.using_ints),
        }
    )

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        mode = detect_fake_mode(args) if func in self._FUNCTIONS else None
        if mode is None or mode.shape_env is None:
            return func(*args, **(kwargs or {}))
        with without_guards(mode.shape_env):
            return func(*args, **(kwargs or {}))
