"""Arithmetic, comparisons, activations and casts. The result's dtype is PyTorch's own."""

from collections.abc import Callable
from typing import Any

import torch

from ..dtypes import dtype_name
from .context import Context, Tensor
from .registry import Refused, converts

Operand = Any  # a tensor, a Python number or a size


def _applying(function: str) -> Callable[..., Tensor]:
    return lambda ctx, *operands: ctx.apply(function, *operands)


def _comparing(function: str) -> Callable[..., Tensor]:
    def compare(ctx: Context, a: Tensor, b: Operand) -> Tensor:
        # A size promotes as any number of its kind does, and must not be asked for its value.
        kinds = {torch.SymInt: 0, torch.SymFloat: 0.0, torch.SymBool: False}
        common = torch.result_type(*(kinds.get(type(value), value) for value in ctx.traced_args))
        return ctx.apply(function, a, b, dtype=dtype_name(common, "the comparison"))

    return compare


for _name in (
    *("neg", "abs", "floor", "ceil", "trunc", "round", "reciprocal", "sqrt", "rsqrt"),
    *("exp", "log", "sin", "cos", "erf", "tanh", "sigmoid", "maximum", "minimum"),
    *("relu", "leaky_relu", "hardsigmoid", "hardswish", "silu"),
    *("logical_and", "logical_or", "logical_xor", "logical_not"),
):
    converts(_name)(_applying(_name))
for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    converts(f"{_name}.Tensor", f"{_name}.Scalar")(_comparing(_name))

converts("mul.Tensor", "mul.Scalar")(_applying("mul"))
converts("div.Tensor", "div.Scalar")(_applying("div"))
converts("hardtanh")(_applying("clamp"))
converts("clamp_min", "clamp_min.Tensor")(_applying("clamp_min"))
converts("clamp_max", "clamp_max.Tensor")(_applying("clamp_max"))
converts("where.self", "where.ScalarSelf", "where.ScalarOther", "where.Scalar")(_applying("where"))
converts("masked_fill.Scalar", "masked_fill.Tensor")(
    lambda ctx, x, m, v: ctx.apply("where", m, v, x)
)
converts("relu6")(lambda ctx, x: ctx.apply("clamp", x, 0, 6))
converts("isnan")(lambda ctx, x: ctx.apply("isnan", x, dtype=str(x.ty.dtype)))
converts("add.Tensor", "add.Scalar")(lambda ctx, a, b, alpha: _scaled("add", ctx, a, b, alpha))
converts("sub.Tensor", "sub.Scalar")(lambda ctx, a, b, alpha: _scaled("sub", ctx, a, b, alpha))
converts("rsub.Tensor", "rsub.Scalar")(lambda ctx, a, b, alpha: _scaled("sub", ctx, b, a, alpha))


def _scaled(function: str, ctx: Context, a: Operand, b: Operand, alpha: Operand) -> Tensor:
    is_plain = isinstance(alpha, int | float) and alpha == 1
    return ctx.apply(function, a, b if is_plain else ctx.apply("mul", b, alpha))


@converts("_to_copy", "to.dtype", "to.dtype_layout", "to.device", "to.other", "type_as")
def cast(ctx: Context, x: Tensor, *_: Any, **__: Any) -> Tensor:
    return ctx.cast(x)


@converts("div.Tensor_mode", "div.Scalar_mode")
def divide(ctx: Context, a: Tensor, b: Operand, *, rounding_mode: str | None) -> Tensor:
    if rounding_mode is None:
        return ctx.apply("div", a, b)
    if rounding_mode == "trunc" and ctx.dtype.startswith("float"):
        return ctx.apply("trunc", ctx.apply("div", a, b))
    if ctx.dtype.startswith("float"):
        raise Refused("of floats, rounded down")
    if not isinstance(b, int) or not 0 < b <= torch.iinfo(ctx.traced.dtype).max:
        raise Refused("of integers by anything but a positive constant")
    quotient = ctx.apply("div", a, b)  # towards zero
    if rounding_mode == "trunc":
        return quotient
    return ctx.apply("sub", quotient, ctx.apply("lt", a, ctx.apply("mul", quotient, b)))


@converts("remainder.Scalar")
def remainder(ctx: Context, a: Tensor, b: Operand) -> Tensor:
    if ctx.dtype.startswith("float"):
        raise Refused("of floats")
    return ctx.apply("sub", a, ctx.apply("mul", divide(ctx, a, b, rounding_mode="floor"), b))


@converts("pow.Tensor_Scalar", "pow.Tensor_Tensor", "pow.Scalar")
def power(ctx: Context, base: Operand, exponent: Operand) -> Tensor:
    if isinstance(exponent, int | float):
        if exponent in _POWERS:
            return ctx.apply(_POWERS[exponent], base)
        if exponent in (2, 3):
            square = ctx.apply("mul", base, base)
            return square if exponent == 2 else ctx.apply("mul", square, base)
    if not ctx.dtype.startswith("float"):
        raise Refused(f"of {ctx.dtype} with an exponent other than 1, 2 or 3")
    return ctx.apply("pow", base, exponent)


_POWERS = {1: "cast", 0.5: "sqrt", -0.5: "rsqrt", -1: "reciprocal"}


@converts("clamp", "clamp.Tensor")
def clamp(ctx: Context, x: Tensor, low: Operand | None, high: Operand | None) -> Tensor:
    if low is None:
        return ctx.apply("clamp_max", x, high)
    return ctx.apply("clamp_min", x, low) if high is None else ctx.apply("clamp", x, low, high)


@converts("gelu")
def gelu(ctx: Context, x: Tensor, *, approximate: str) -> Tensor:
    return ctx.apply("gelu_tanh" if approximate == "tanh" else "gelu", x)


def _logical(function: str) -> Callable[..., Tensor]:
    def convert(ctx: Context, *operands: Operand) -> Tensor:
        if ctx.dtype != "bool":
            raise Refused(f"with dtype {ctx.dtype}")
        return ctx.apply(function, *operands)

    return convert


converts("bitwise_not")(_logical("logical_not"))
for _name in ("and", "or", "xor"):
    converts(f"bitwise_{_name}.Tensor", f"bitwise_{_name}.Scalar")(_logical(f"logical_{_name}"))
