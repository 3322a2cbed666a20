"""Tensors made from numbers and from shapes."""

import math
from collections.abc import Sequence

import numpy as np

from relay_frontend.importing import reshaping, slicing
from relay_frontend.importing.tensors import Operand, Tensor, rank_of
from relay_frontend.onnx import shape_arithmetic
from relay_frontend.onnx.context import Context, Given, converts
from relay_frontend.onnx.values import Known, Value, axis_in, dtype_named, dtype_of, shape_of
from relay_frontend.op import movement
from topi_ext.language.dtypes import arithmetic_type, is_float_type
from topi_ext.language.sizes import Size


@converts("Constant")
def constant(
    ctx: Context,
    value: Known | None = None,
    value_float: float | None = None,
    value_floats: Sequence[float] | None = None,
    value_int: int | None = None,
    value_ints: Sequence[int] | None = None,
) -> Known:
    forms = {"float32": (value_float, value_floats), "int64": (value_int, value_ints)}
    given = [Known.of(np.array(x, t)) for t, pair in forms.items() for x in pair if x is not None]
    (only,) = [value] if value else given
    return only


@converts("Shape", tensors=0)
def shape(ctx: Context, x: Value, start: int = 0, end: int | None = None) -> Known:
    return Known.listing(shape_of(x)[start:end])


@converts("Size", tensors=0)
def size(ctx: Context, x: Value) -> Known:
    return Known(Known.listing([ctx.product(shape_of(x))]).array.reshape(()), "int64")


@converts("ConstantOfShape", tensors=0)
def filled(ctx: Context, shape: Given, value: Known | None = None) -> Tensor:
    value = value or Known.of(np.float32(0))
    return ctx.full(ctx.sizes(shape), ctx.number(value, "value"), value.dtype)


@converts("Range", tensors=0)
def arange(ctx: Context, start: Value, limit: Value, delta: Value, stash_type: int = 1) -> Tensor:
    bounds = (start, limit, delta)
    if isinstance(delta, Known) and delta.is_numeric and not delta.array.all():
        raise ValueError("its step is 0")
    if all(isinstance(x, Known) for x in bounds):
        first, end, step = (x.items[0] for x in bounds)
        if not is_float_type(ctx.dtype) and isinstance(step, int):
            length = ctx.maximum(-((first - end) // step), 0)
            return movement.arange(length=length, start=first, step=step, dtype=ctx.dtype)
        if all(x.is_numeric for x in bounds):
            kind = np.dtype(ctx.dtype).type
            length = max(math.ceil((kind(end) - kind(first)) / kind(step)), 0)
            return movement.arange(length=length, start=first, step=step, dtype=ctx.dtype)
        if isinstance(step, float) and step == 1 and isinstance(first, float) and not first:
            whole = shape_arithmetic.computed(ctx, "Ceil", [ctx.dtype], end)
            length = ctx.maximum(shape_arithmetic.converted(ctx, whole, ctx.dtype, "int64"), 0)
            return counting(ctx, length, ctx.dtype)
    first, end, step = (ctx.reshape(ctx.tensor(x), ()) for x in bounds)
    steps = ctx.apply("div", ctx.apply("sub", end, first), step, dtype="float64")
    is_sane = ctx.apply("lt", ctx.apply("abs", steps, dtype="float64"), 2.0**62, dtype="float64")
    count = ctx.apply("where", is_sane, ctx.apply("ceil", steps, dtype="float64"), 0, dtype="int64")
    length = ctx.size(ctx.apply("relu", count, dtype="int64"), "length")
    return ctx.apply("add", ctx.apply("mul", counting(ctx, length, ctx.dtype), step), first)


def counting(ctx: Context, length: Size, dtype: str = "int64", trailing: int = 0) -> Tensor:
    """0, 1, 2 and so on, before `trailing` axes of size 1."""
    counts = ctx.emit(movement.arange(length=length, start=0, step=1, dtype=dtype))
    return ctx.reshape(counts, [length, *[1] * trailing])


def _from_diagonal(ctx: Context, x: Value, test: str, offset: Operand) -> Tensor:
    *_, rows, columns = shape_of(x)
    above = ctx.apply("sub", counting(ctx, columns), counting(ctx, rows, trailing=1), dtype="int64")
    return ctx.apply(test, above, offset, dtype="int64")


@converts("EyeLike", tensors=0)
def eye(ctx: Context, x: Value, dtype: int | None = None, k: int = 0) -> Tensor:
    if len(shape_of(x)) != 2:
        raise ValueError(f"it takes a matrix, not {len(shape_of(x))} dimensions")
    kind = arithmetic_type(dtype_named(dtype)) if dtype else ctx.dtype
    return ctx.cast(_from_diagonal(ctx, x, "eq", k), kind)


@converts("Trilu", tensors=1)
def triangle(ctx: Context, x: Tensor, k: Value | None = None, upper: int = 1) -> Tensor:
    offset = 0 if k is None else ctx.operand(k, [x])
    return ctx.apply("where", _from_diagonal(ctx, x, "ge" if upper else "le", offset), x, 0)


@converts("OneHot", tensors=1)
def one_hot(ctx: Context, indices: Tensor, depth: Given, values: Value, axis: int = -1) -> Tensor:
    if isinstance(depth, Known) and depth.is_numeric:
        depth = [int(item) for item in depth.items]
    count = ctx.size(depth, "depth")
    rank = rank_of(indices) + 1
    axis = axis_in(rank, axis)
    places = reshaping.unsqueeze(ctx, ctx.cast(indices, "int64"), axis)
    if ctx.opset >= 11:
        is_negative = ctx.apply("lt", places, 0, dtype="int64")
        wrapped = ctx.apply("add", places, count, dtype="int64")
        places = ctx.apply("where", is_negative, wrapped, places, dtype="int64")
    is_hot = ctx.apply("eq", places, counting(ctx, count, trailing=rank - 1 - axis), dtype="int64")
    pair = ctx.reshape(ctx.tensor(values), [2])
    off, on = (slicing.select(ctx, pair, 0, place) for place in (0, 1))
    return ctx.apply("where", is_hot, on, off, dtype=dtype_of(pair))
