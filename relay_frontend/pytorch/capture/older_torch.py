"""What torch before 2.12 cannot trace by itself at symbolic sizes."""

import functools
import sys
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from relay_frontend.pytorch.capture.size_guards import has_size_from_data
from relay_frontend.pytorch.internals import FakeTensor, statically_known_true

_ATEN = torch.ops.aten


def helping_older_torch() -> AbstractContextManager[Any]:
    return _TraceSymbolicSizes() if torch.__version__ < "2.12" else nullcontext()


class _TraceSymbolicSizes(TorchFunctionMode):
    """Teaches the fake mode that export makes for one capture, and which later traces share."""

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if not torch.compiler.is_dynamo_compiling() and args and isinstance(args[0], FakeTensor):
            mode = args[0].fake_mode
            vars(mode).setdefault("dispatch", functools.partial(_dispatch, mode))
            if _is_symbolic(args[0].shape):
                mode.cache_enabled = False  # making a key would rule out maps of one pixel
        return func(*args, **(kwargs or {}))


def _dispatch(mode: Any, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
    if func is _ATEN.where.default:  # it would be taken for the one of three operands
        rule: Any = _places
    elif func is _ATEN.convolution.default and has_size_from_data(args[0]):
        rule = _convolution
    elif func is _ATEN.slice.Tensor and _is_symbolic([*args[0].shape, *args[1:]]):
        rule = _slice  # 2.9 takes `x[:2]` to have two rows, and leaves no guard
    else:
        return type(mode).dispatch(mode, func, types, args, kwargs or {})
    with mode:
        return rule(*args, **(kwargs or {}))


def _is_symbolic(sizes: Any) -> bool:
    return any(isinstance(size, torch.SymInt) for size in sizes)


def _places(mask: torch.Tensor) -> list[torch.Tensor]:
    return list(mask.nonzero().unbind(1))


def _convolution(x: torch.Tensor, weight: torch.Tensor, _bias: Any, *options: Any) -> torch.Tensor:
    *per_axis, is_transposed, extras, groups = options
    axes = weight.dim() - 2
    strides, paddings, dilations, extras = (list(v) * (axes // len(v)) for v in (*per_axis, extras))
    sizes = []
    for axis, size in enumerate(x.shape[2:]):
        lost = dilations[axis] * (weight.shape[2 + axis] - 1) + 1 - 2 * paddings[axis]
        if is_transposed:
            sizes.append((size - 1) * strides[axis] + lost + extras[axis])
        else:
            sizes.append((size - lost) // strides[axis] + 1)
    channels = weight.shape[1] * groups if is_transposed else weight.shape[0]
    return x.new_empty([x.shape[0], channels, *sizes])


def _slice(
    x: torch.Tensor, axis: int = 0, start: Any = None, end: Any = None, step: int = 1
) -> Any:
    shape, strides = list(x.shape), list(x.stride())

    def clamped(index: Any) -> Any:
        size = shape[axis]
        if statically_known_true(index == sys.maxsize) or statically_known_true(index >= size):
            return size
        if index < 0:
            is_inside = statically_known_true(index + size >= 0)
            return index + size if is_inside else torch.sym_max(index + size, 0)
        return index if statically_known_true(index <= size) else torch.sym_min(index, size)

    first = 0 if start is None else clamped(start)
    length = (shape[axis] if end is None else clamped(end)) - first
    if not statically_known_true(length >= 0):
        length = torch.sym_max(length, 0)
    offset = x.storage_offset() + first * strides[axis]
    shape[axis], strides[axis] = (length + step - 1) // step, strides[axis] * step
    return x.as_strided(shape, strides, offset)
