"""Quantising and dequantising: the operators of torchao's PT2E flow, and `fake_quantize_*`."""

import functools
from typing import Any

import numpy as np

from relay_frontend.importing.builder import Refused
from relay_frontend.importing.reducing import reduce
from relay_frontend.importing.tensors import (
    Operand,
    Tensor,
    axis_of,
    dtype_of,
    is_tensor,
    rank_of,
    shape_of,
)
from relay_frontend.op.narrow import dequantize, quantize
from relay_frontend.pytorch.importer.converters.interface import Context, converts
from topi_ext.language.dtypes import is_float_type

_PT2E = "quantized_decomposed::"
_INTEGERS = ("uint8", "int8", "int16", "int32")  # narrowest first


@converts(f"{_PT2E}quantize_per_tensor", f"{_PT2E}quantize_per_tensor.tensor")
def quantize_tensor(
    ctx: Context, x: Tensor, scale: Operand, zero: Operand, low: int, high: int, _dtype: Any
) -> Tensor:
    return quantize(x, *_for_tensor(ctx, scale, zero, "float64"), low, high, ctx.dtype)


@converts(f"{_PT2E}dequantize_per_tensor", f"{_PT2E}dequantize_per_tensor.tensor")
def dequantize_tensor(
    ctx: Context, x: Tensor, scale: Operand, zero: Operand, *_: Any, **__: Any
) -> Tensor:
    return _as_traced(ctx, dequantize(x, *_for_tensor(ctx, scale, zero, "float32")))


@converts(f"{_PT2E}quantize_per_channel")
def quantize_channels(
    ctx: Context, x: Tensor, scale: Tensor, zero: Tensor, axis: int, low: int, high: int, _: Any
) -> Tensor:
    steps = _for_channels(ctx, x, axis, scale, zero)
    return quantize(x, *steps, low, high, ctx.dtype, arithmetic=dtype_of(scale))


@converts(f"{_PT2E}dequantize_per_channel")
def dequantize_channels(
    ctx: Context, x: Tensor, scale: Tensor, zero: Tensor | None, axis: int, *_: Any, **__: Any
) -> Tensor:
    zero = ctx.full(shape_of(scale), 0, "int64") if zero is None else zero
    steps = _for_channels(ctx, x, axis, scale, zero)
    return _as_traced(ctx, dequantize(x, *steps, arithmetic=dtype_of(scale)))


@converts("fake_quantize_per_tensor_affine", "fake_quantize_per_tensor_affine.tensor_qparams")
def fake_quantize_tensor(
    ctx: Context, x: Tensor, scale: Operand, zero: Operand, low: int, high: int
) -> Tensor:
    return _there_and_back(ctx, x, _for_tensor(ctx, scale, zero, "float32"), low, high)


@converts("fake_quantize_per_channel_affine")
def fake_quantize_channels(
    ctx: Context, x: Tensor, scale: Tensor, zero: Tensor, axis: int, low: int, high: int
) -> Tensor:
    if is_float_type(dtype_of(zero)):
        raise Refused("with zero points that are floats")
    return _there_and_back(ctx, x, _for_channels(ctx, x, axis, scale, zero), low, high)


@converts(f"{_PT2E}choose_qparams.tensor")
def choose_steps(ctx: Context, x: Tensor, low: int, high: int, eps: float, _: Any) -> list[Tensor]:
    """Dynamic quantisation's scale and zero point: the range is this input's own, with 0 in it."""
    apply = functools.partial(ctx.apply, dtype="float32")
    least = apply("clamp_max", reduce(ctx, x, "min", None, keepdims=False), 0)
    most = apply("clamp_min", reduce(ctx, x, "max", None, keepdims=False), 0)
    scale = apply("clamp_min", apply("div", apply("sub", most, least), high - low), eps)
    zero = apply("clamp", apply("sub", low, apply("round", apply("div", least, scale))), low, high)
    return [
        ctx.reshape(part, [1]) for part in (ctx.cast(scale, "float64"), ctx.cast(zero, "int64"))
    ]


def _there_and_back(ctx: Context, x: Tensor, steps: list[Tensor], low: int, high: int) -> Tensor:
    fitting = (t for t in _INTEGERS if np.iinfo(t).min <= low and high <= np.iinfo(t).max)
    dtype = next(fitting, "int64")
    integers = ctx.emit(quantize(x, *steps, low, high, dtype, if_nan=low, arithmetic=dtype_of(x)))
    return _as_traced(ctx, dequantize(integers, *steps))


def _as_traced(ctx: Context, floats: Tensor) -> Tensor:
    if ctx.dtype != "float32":
        raise Refused(f"with dtype {ctx.dtype}")
    return floats


def _for_tensor(ctx: Context, scale: Operand, zero: Operand, scale_dtype: str) -> list[Tensor]:
    def scalar(value: Operand, dtype: str) -> Tensor:
        if is_tensor(value):
            return ctx.cast(ctx.reshape(value, ()), dtype)
        return ctx.full((), value, dtype)

    return [scalar(scale, scale_dtype), scalar(zero, "int32")]


def _for_channels(ctx: Context, x: Tensor, axis: int, *vectors: Tensor) -> list[Tensor]:
    ones = [1] * (rank_of(x) - 1 - axis_of(x, axis))
    return [ctx.reshape(vector, [*shape_of(vector), *ones]) for vector in vectors]
