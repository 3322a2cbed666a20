"""Control over what PyTorch assumes and records about symbolic sizes while it traces."""

import math
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import sympy
import torch
import torch.nn.functional as F
from torch.export import ExportedProgram
from torch.overrides import TorchFunctionMode

from relay_frontend.pytorch.internals import (
    ShapeEnv,
    detect_fake_mode,
    sizes_may_be_0_or_1,
    statically_known_true,
    tree_leaves,
)
from relay_frontend.pytorch.nodes import name_of

_SAME_AT_ANY_SIZE = {
    *("conv2d", "conv3d", "convolution", "unfold", "im2col", "batch_norm", "pad"),
    *("max_pool2d", "avg_pool2d", "adaptive_avg_pool2d", "contiguous", "flatten"),
    *("max_pool2d_with_indices", "max_pool2d_with_indices_backward", "avg_pool2d_backward"),
    *("max_pool1d", "avg_pool1d", "max_pool3d", "max_pool3d_with_indices", "avg_pool3d"),
    *("lstm_cell", "gru_cell", "stft"),
}


def shape_env_of(program: ExportedProgram) -> ShapeEnv:
    mode = detect_fake_mode([node.meta.get("val") for node in program.graph.nodes])
    return mode.shape_env if mode and mode.shape_env else ShapeEnv()


def any_size() -> AbstractContextManager[Any]:
    """Trace without assuming that a size is at least 2, nor that an example's 0 or 1 is fixed."""
    return sizes_may_be_0_or_1()


def any_value(size: Any) -> Any:
    """A size in symbols that may be 0. SymPy takes export's to be positive, and simplifies so."""
    expr = sympy.sympify(size)
    return expr.xreplace({s: sympy.Symbol(s.name, integer=True) for s in expr.free_symbols})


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
        if torch.compiler.is_dynamo_compiling():  # in a branch of `torch.cond`
            return func(*args, **(kwargs or {}))
        name = name_of(func)
        is_free = _guards_only_layout(name, args) or _is_plain_transform(name, args, kwargs or {})
        mode = detect_fake_mode(args) if is_free else None
        func = _for_any_size(func, args, kwargs or {})
        if mode is None or mode.shape_env is None:
            return func(*args, **(kwargs or {}))
        with without_guards(mode.shape_env):
            return func(*args, **(kwargs or {}))


def _for_any_size(func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """`func`, or an equal where its trace would depend on the example or on data."""
    if func is torch.Tensor.contiguous and _layout_may_vary(args[0], **kwargs):
        return torch.ops.aten.contiguous.default  # the method leaves no node if it has no work
    if func in _NORMS and has_size_from_data(args[0]):
        return _NORMS[func]
    if name_of(func) == "unique_consecutive" and -args[0].dim() <= (kwargs.get("dim") or 0) < 0:
        # Its fake kernel cannot count an axis from the back.
        return lambda x, *rest, dim, **options: func(x, *rest, dim=dim + x.dim(), **options)
    if func is torch.Tensor.__setitem__ and _fills_a_slice(*args):
        return _copy_into_slice
    return func


def _fills_a_slice(x: torch.Tensor, index: Any, value: Any) -> bool:
    """PyTorch's own assignment asks whether each size is 1, which would rule out a batch of one."""
    parts = index if isinstance(index, tuple) else (index,)
    if not all(type(part) in (slice, int, type(None), type(...)) for part in parts):
        return False
    rank = x.dim() + sum((part is None) - (type(part) is int) for part in parts)
    sizes = value.shape if isinstance(value, torch.Tensor) else ()
    return len(sizes) <= rank and any(isinstance(size, torch.SymInt) for size in sizes)


def _copy_into_slice(x: torch.Tensor, index: Any, value: torch.Tensor) -> None:
    part = x[index]
    value = value.expand(part.shape)
    with without_guards(detect_fake_mode([value]).shape_env):  # of its test for overlap
        part.copy_(value)


def _layout_may_vary(x: torch.Tensor, memory_format: Any = torch.contiguous_format) -> bool:
    if all(isinstance(number, int) for number in (*x.shape, *x.stride())):
        return False
    packed = (math.prod(x.shape[axis + 1 :]) for axis in range(x.dim()))
    is_packed = all(statically_known_true(a == b) for a, b in zip(x.stride(), packed))
    return not is_packed or memory_format != torch.contiguous_format


def has_size_from_data(x: torch.Tensor) -> bool:
    return any(isinstance(size, torch.SymInt) and not size.node.has_hint() for size in x.shape)


def _batch_norm(x: torch.Tensor, mean: Any, variance: Any, **options: Any) -> Any:
    if options["training"]:
        return F.batch_norm(x, mean, variance, **options)
    arguments = options["weight"], options["bias"], mean, variance, 0.0, options["eps"]
    return torch.ops.aten._native_batch_norm_legit_no_training(x, *arguments)[0]


def _instance_norm(x: torch.Tensor, running_mean: Any, running_var: Any, **options: Any) -> Any:
    if not options["use_input_stats"]:
        return _batch_norm(x, running_mean, running_var, training=False, **options)
    if running_mean is not None:
        return F.instance_norm(x, running_mean, running_var, **options)
    return torch.group_norm(x, x.shape[1], options["weight"], options["bias"], options["eps"])


# PyTorch's own ask whether their input has no elements, or one.
_NORMS = {
    F.batch_norm: _batch_norm,
    F.instance_norm: _instance_norm,
    F.group_norm: torch.group_norm,
}


def _is_plain_transform(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Unless only the example has the length asked for: the result would then follow the signal."""
    if not re.fullmatch("fft_i?[rh]?fft[2n]?", name) or not args or has_size_from_data(args[0]):
        return False
    lengths = tree_leaves((args[1:2], kwargs.get("n"), kwargs.get("s")))
    gaps = (size - length for size in args[0].shape for length in lengths if length is not None)
    return all(
        isinstance(gap, int) or gap.node.hint or statically_known_true(gap == 0) for gap in gaps
    )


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
