"""Tensors made from numbers."""

import functools
from typing import Any

import torch
from tvm import relax

from relay_frontend.importing.builder import Refused
from relay_frontend.importing.tensors import (
    Tensor,
    shape_of,
)
from relay_frontend.op import movement
from relay_frontend.pytorch.importer.converters.interface import Context, converts
from relay_frontend.runtime import arrays
from topi_ext.language.sizes import Size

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


@converts("linspace", "linspace.Tensor_Tensor", "linspace.Tensor_Scalar", "linspace.Scalar_Tensor")
def linspace(ctx: Context, start: Any, end: Any, steps: int, **_: Any) -> Tensor:
    if all(isinstance(value, int | float) for value in (start, end)):
        # Models round these to indices, so the last bit must be PyTorch's.
        values = torch.linspace(start, end, steps, dtype=ctx.traced.dtype, device="cpu")
        return relax.const(arrays.to_numpy(values).astype(ctx.dtype), ctx.dtype)
    if not ctx.dtype.startswith("float"):
        raise Refused("of integers, with a bound that is not a constant")
    wide = functools.partial(ctx.apply, dtype="float64")
    if steps == 1:
        return ctx.reshape(ctx.apply("cast", start), [1])
    step = wide("div", wide("sub", end, start), steps - 1)
    half = steps // 2

    def run(origin: Any, first: int, length: int) -> Tensor:
        counts = ctx.emit(movement.arange(length=length, start=first, step=1, dtype="float64"))
        return ctx.cast(wide("add", wide("mul", counts, step), origin))

    # Each half is measured from its own end, so that both ends are exact.
    return movement.concat(run(start, 0, half), run(end, half + 1 - steps, steps - half), axis=0)


def _is_fractional(bound: Any) -> bool:
    return isinstance(bound, float) or str(getattr(bound, "ty", "")).count("float") > 0
