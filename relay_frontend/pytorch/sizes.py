"""Control over what PyTorch assumes and records about symbolic sizes while it traces."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.overrides import TorchFunctionMode

from .internals import (
    ShapeEnv,
    detect_fake_mode,
    sizes_may_be_0_or_1,
    statically_known_true,
    tree_leaves,
)
from .nodes import name_of

_SAME_AT_ANY_SIZE = {
    *("conv2d", "conv3d", "convolution", "unfold", "im2col", "batch_norm", "pad"),
    *("max_pool2d", "avg_pool2d", "adaptive_avg_pool2d", "contiguous", "flatten"),
}


def shape_env_of(program: ExportedProgram) -> ShapeEnv:
    mode = detect_fake_mode([node.meta.get("val") for node in program.graph.nodes])
    return mode.shape_env if mode and mode.shape_env else ShapeEnv()


def any_size() -> AbstractContextManager[Any]:
    """Trace without assuming that a size is at least 2, nor that an example's 0 or 1 is fixed."""
    return sizes_may_be_0_or_1()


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

    Each call that it covers is the same node at any size, and our operator states what it needs.
    """

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        mode = detect_fake_mode(args) if _guards_only_layout(name_of(func), args) else None
        if mode is None or mode.shape_env is None:
            return func(*args, **(kwargs or {}))
        with without_guards(mode.shape_env):
            return func(*args, **(kwargs or {}))


def _guards_only_layout(name: str, args: tuple[Any, ...]) -> bool:
    # A call that would fix a dynamic size keeps its guards, so that export reports it.
    if name == "matmul" and len(args) == 2 and min(args[0].ndim, args[1].ndim) > 1:
        depth = args[0].shape[-1]
        return isinstance(depth, int) or statically_known_true(depth == args[1].shape[-2])
    if name in ("linear", "matmul"):
        return bool(args) and all(isinstance(size, int) for size in args[0].shape[-1:])
    if name in ("reshape", "view"):
        return any(isinstance(size, torch.SymInt) or size == -1 for size in tree_leaves(args[1:]))
    return name in _SAME_AT_ANY_SIZE
