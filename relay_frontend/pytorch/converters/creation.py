"""Tensors made from numbers."""

from typing import Any

from relay_frontend.op import movement

from .context import Context, Size, Tensor, shape_of
from .registry import Refused, converts

# The dtype is read off PyTorch's result, and devices and layouts mean nothing here.
converts("full")(lambda ctx, shape, value, **_: ctx.full(shape, value))
converts("zeros", "empty.memory_format")(lambda ctx, shape, **_: ctx.full(shape, 0))
converts("empty_strided", "empty_permuted")(lambda ctx, shape, _order, **_: ctx.full(shape, 0))
converts("ones")(lambda ctx, shape, **_: ctx.full(shape, 1))
converts("scalar_tensor")(lambda ctx, value, **_: ctx.full((), value))
converts("full_like", "fill.Scalar")(lambda ctx, x, value, **_: ctx.full(shape_of(x), value))
converts("zeros_like", "empty_like")(lambda ctx, x, **_: ctx.full(shape_of(x), 0))
converts("ones_like")(lambda ctx, x, **_: ctx.full(shape_of(x), 1))
converts("new_full")(lambda ctx, x, shape, value, **_: ctx.full(shape, value))
converts("new_zeros", "new_empty")(lambda ctx, x, shape, **_: ctx.full(shape, 0))
converts("new_empty_strided")(lambda ctx, x, shape, _strides, **_: ctx.full(shape, 0))
converts("new_ones")(lambda ctx, x, shape, **_: ctx.full(shape, 1))


@converts("arange.start", "arange.start_step")
def arange(ctx: Context, start: Size, end: Size, step: Size = 1, **_: Any) -> Tensor:
    bounds = (start, end, step)
    if not ctx.dtype.startswith("float") and any(isinstance(bound, float) for bound in bounds):
        raise Refused("of integers between fractional bounds")
    if all(isinstance(bound, int | float) for bound in bounds):
        length = int(ctx.traced.shape[0])
    elif isinstance(step, int) and not any(map(_is_fractional, (start, end))):
        length = ctx.maximum(-((start - end) // step), 0)
    else:
        raise Refused("with a dynamic length and a step or bound that is not a whole number")
    return movement.arange(length=length, start=start, step=step, dtype=ctx.dtype)


@converts("arange")
def arange_from_zero(ctx: Context, end: Size, **_: Any) -> Tensor:
    return arange(ctx, 0, end)


def _is_fractional(bound: Any) -> bool:
    return isinstance(bound, float) or str(getattr(bound, "ty", "")).count("float") > 0
