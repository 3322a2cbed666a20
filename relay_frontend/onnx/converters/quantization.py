"""Quantised models. A `QLinear` operator is its float one, between dequantising and quantising.

`keep_own_scales` then has the layers multiply the file's own integers.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from relay_frontend.importing import products, reducing, reshaping, slicing
from relay_frontend.importing.builder import Refused
from relay_frontend.importing.tensors import Tensor, dtype_of, rank_of, shape_of
from relay_frontend.onnx.context import CONVERTERS, Context, converts
from relay_frontend.onnx.converters import products as of_floats
from relay_frontend.onnx.converters import windows
from relay_frontend.onnx.values import axis_in, dtype_named, element_type
from relay_frontend.op.narrow import dequantize, quantize
from topi_ext.language.sizes import is_one

_MICROSOFT = "com.microsoft::"  # ONNX Runtime's quantiser writes these beside the standard's


def _spread(ctx: Context, x: Tensor, steps: Tensor, axis: int, block: int = 0) -> Tensor:
    """Scales or zero points, shaped to broadcast against `x`."""
    if not block and all(map(is_one, shape_of(steps))):
        return ctx.reshape(steps, ())
    axis = axis_in(rank_of(x), axis)
    if not block:
        return (
            steps
            if rank_of(steps) > 1
            else ctx.reshape(steps, [*shape_of(steps), *[1] * (rank_of(x) - 1 - axis)])
        )
    single = reshaping.unsqueeze(ctx, steps, axis + 1)
    copies = reshaping.expand(
        ctx, single, [block if a == axis + 1 else -1 for a in range(rank_of(single))]
    )
    return slicing.narrow(
        ctx, reshaping.flatten(ctx, copies, axis, axis + 1), axis, 0, shape_of(x)[axis]
    )


def _steps(
    ctx: Context, x: Tensor, scale: Tensor, zero: Tensor | None, axis: int, block: int
) -> list[Tensor]:
    zeros = ctx.full((), 0, "int32") if zero is None else _spread(ctx, x, zero, axis, block)
    return [_spread(ctx, x, scale, axis, block), zeros]


@converts("QuantizeLinear", f"{_MICROSOFT}QuantizeLinear")
def quantized(
    ctx: Context,
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    saturate: int = 1,
    precision: int = 0,
) -> Tensor:
    dtype = (
        dtype_named(output_dtype) if output_dtype else "uint8" if zero is None else dtype_of(zero)
    )
    if precision not in (0, 1) or "int" not in dtype:
        raise Refused("to other than integers, or dividing in other than float32")
    limits = np.iinfo(dtype)
    steps = _steps(ctx, x, scale, zero, axis, block_size)
    return ctx.emit(quantize(ctx.emit(x), *steps, limits.min, limits.max, dtype, divides=True))


@converts("DequantizeLinear", f"{_MICROSOFT}DequantizeLinear")
def dequantized(
    ctx: Context,
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    return ctx.emit(dequantize(x, *_steps(ctx, x, scale, zero, axis, block_size)))


@converts("DynamicQuantizeLinear")
def quantized_by_range(ctx: Context, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    least = ctx.apply("clamp_max", reducing.reduce(ctx, x, "min", None, keepdims=False), 0)
    most = ctx.apply("clamp_min", reducing.reduce(ctx, x, "max", None, keepdims=False), 0)
    span = ctx.apply("sub", most, least)
    # The standard would divide zeros by a scale of 0. ONNX Runtime takes 1.
    scale = ctx.apply("where", ctx.apply("eq", span, 0), 1, ctx.apply("div", span, 255))
    steps = ctx.apply("round", ctx.apply("div", ctx.apply("neg", least), scale))
    zero = ctx.cast(ctx.apply("clamp", steps, 0, 255), "uint8")
    return quantized(ctx, x, scale, zero), scale, zero


def _in_floats(convert: Callable[..., Tensor]) -> Callable[..., Tensor]:
    @functools.wraps(convert)
    def converter(ctx: Context, *args: Any, **kwargs: Any) -> Tensor:
        ctx.start(ctx.opset, "float32", ctx.wanted)
        return convert(ctx, *args, **kwargs)

    return converter


def _floats(ctx: Context, inputs: Sequence[Any], axis: int = 1) -> Tensor:
    """Of the first three: integers, their scale and their zero point."""
    return dequantized(ctx, inputs[0], inputs[1], inputs[2], axis)


def _bias(ctx: Context, integers: Tensor | None, scale: Tensor, other: Tensor) -> Tensor | None:
    if integers is None:
        return None
    return ctx.emit(dequantize(integers, ctx.apply("mul", scale, other), ctx.full((), 0, "int32")))


@converts("QLinearConv")
@_in_floats
def convolve(ctx: Context, *inputs: Tensor, **options: Any) -> Tensor:
    x, weight = _floats(ctx, inputs), _floats(ctx, inputs[3:], 0)
    bias = _bias(ctx, next(iter(inputs[8:]), None), inputs[1], inputs[4])
    return quantized(ctx, ctx.emit(windows.convolve(ctx, x, weight, bias, **options)), *inputs[6:8])


@converts("QLinearMatMul")
@_in_floats
def multiply(ctx: Context, *inputs: Tensor) -> Tensor:
    a, b = _floats(ctx, inputs, -2), _floats(ctx, inputs[3:], -1)
    return quantized(ctx, products.matmul(ctx, a, b), inputs[6], inputs[7], -2)


@converts(f"{_MICROSOFT}QGemm")
@_in_floats
def gemm(
    ctx: Context, *inputs: Any, alpha: float = 1.0, transA: int = 0, transB: int = 0
) -> Tensor:
    a, b = _floats(ctx, inputs), _floats(ctx, inputs[3:], int(not transB))
    bias = _bias(ctx, next(iter(inputs[6:]), None), inputs[1], inputs[4])
    result = of_floats.gemm(ctx, a, b, bias, alpha, alpha, transA, transB)
    return quantized(ctx, result, *inputs[7:]) if inputs[7:] else result


def _between(name: str, count: int) -> Callable[..., Tensor]:
    """For `count` inputs, each with its scale and zero point, and then the result's."""

    def convert(ctx: Context, *inputs: Any, channels_last: int = 0, **options: Any) -> Tensor:
        if channels_last:
            raise Refused("with channels_last")
        ctx.opset = options.pop("opset", 13)
        floats = (_floats(ctx, inputs[3 * i :]) for i in range(count))
        result = ctx.emit(CONVERTERS[name].convert(ctx, *floats, **options))
        kind = element_type(dtype_of(inputs[0]))
        scale, zero, *_ = *inputs[3 * count :], None
        return quantized(ctx, result, scale, zero, output_dtype=kind)

    return _in_floats(convert)


for _name in ("Sigmoid", "LeakyRelu", "Softmax", "AveragePool", "GlobalAveragePool", "Add", "Mul"):
    converts(f"{_MICROSOFT}QLinear{_name}")(_between(_name, 1 + (_name in ("Add", "Mul"))))


@converts(f"{_MICROSOFT}QLinearConcat")
@_in_floats
def concat(ctx: Context, scale: Tensor, zero: Tensor, *inputs: Tensor, axis: int) -> Tensor:
    parts = [_floats(ctx, inputs[i:]) for i in range(0, len(inputs), 3)]
    joined = reshaping.concat(ctx, parts, axis_in(rank_of(parts[0]), axis))
    return quantized(ctx, ctx.emit(joined), scale, zero)


@converts(f"{_MICROSOFT}QLinearWhere")
@_in_floats
def where(ctx: Context, test: Tensor, *inputs: Tensor) -> Tensor:
    a, b = _floats(ctx, inputs), _floats(ctx, inputs[3:])
    return quantized(ctx, ctx.apply("where", test, a, b), *inputs[6:])


def _centred(ctx: Context, x: Tensor, zero: Tensor | None, axis: int) -> Tensor:
    ctx.start(ctx.opset, "int32", ctx.wanted)
    return ctx.cast(x) if zero is None else ctx.apply("sub", x, _spread(ctx, x, zero, axis))


@converts("MatMulInteger")
def multiply_integers(
    ctx: Context, a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None
) -> Tensor:
    return products.matmul(ctx, _centred(ctx, a, a_zero, -2), _centred(ctx, b, b_zero, -1))


@converts("ConvInteger")
def convolve_integers(
    ctx: Context,
    x: Tensor,
    weight: Tensor,
    zero: Tensor | None = None,
    weight_zero: Tensor | None = None,
    **options: Any,
) -> Tensor:
    x, weight = _centred(ctx, x, zero, 1), _centred(ctx, weight, weight_zero, 0)
    return windows.convolve(ctx, x, weight, **options)
