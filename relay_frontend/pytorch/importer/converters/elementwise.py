"""Arithmetic, comparisons, activations and casts. The result's dtype is PyTorch's own."""

from collections.abc import Callable
from typing import Any

import torch

from relay_frontend.importing import powers
from relay_frontend.importing.builder import Refused
from relay_frontend.importing.tensors import (
    Operand,
    Tensor,
    dtype_of,
)
from relay_frontend.op import elementwise
from relay_frontend.pytorch.dtypes import dtype_name
from relay_frontend.pytorch.importer.converters.interface import Context, converts
from topi_ext.scalars.arithmetic import constant
from topi_ext.scalars.functions import FROM_LIBM


def _applying(function: str) -> Callable[..., Tensor]:
    return lambda ctx, *operands: ctx.apply(function, *operands)


def _testing(function: str) -> Callable[..., Tensor]:
    return lambda ctx, x: ctx.apply(function, x, dtype=dtype_of(x))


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
    *(
        "sign",
        "fmax",
        "fmin",
        *(name for name in FROM_LIBM if name not in ("copysign", "nextafter")),
    ),
    *("relu", "leaky_relu", "hardsigmoid", "hardswish", "silu"),
    *("elu", "softplus", "mish", "log_sigmoid"),
    *("logical_and", "logical_or", "logical_xor", "logical_not", "bitwise_not"),
):
    converts(_name)(_applying(_name))
for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    converts(f"{_name}.Tensor", f"{_name}.Scalar")(_comparing(_name))
for _name in ("isnan", "isinf", "signbit"):
    converts(_name)(_testing(_name))
for _name in ("and", "or", "xor"):
    _overloads = (f"bitwise_{_name}.{kind}" for kind in ("Tensor", "Scalar", "Scalar_Tensor"))
    converts(*_overloads)(_applying(f"bitwise_{_name}"))
for _name, _operator in (("left", "__lshift__"), ("right", "__rshift__")):
    _kinds = ("Tensor", "Tensor_Scalar", "Scalar_Tensor")
    _overloads = (f"bitwise_{_name}_shift.{kind}" for kind in _kinds)
    converts(*_overloads, f"{_operator}.Tensor", f"{_operator}.Scalar")(
        _applying(f"bitwise_{_name}_shift")
    )

converts("mul.Tensor", "mul.Scalar")(_applying("mul"))
converts("div.Tensor", "div.Scalar")(_applying("div"))
converts("copysign.Tensor", "copysign.Scalar")(_applying("copysign"))
converts("_prelu_kernel")(_applying("leaky_relu"))
converts("hardtanh")(_applying("clamp"))
converts("clamp_min", "clamp_min.Tensor")(_applying("clamp_min"))
converts("clamp_max", "clamp_max.Tensor")(_applying("clamp_max"))
converts("where.self", "where.ScalarSelf", "where.ScalarOther", "where.Scalar")(_applying("where"))
converts("masked_fill.Scalar", "masked_fill.Tensor")(
    lambda ctx, x, m, v: ctx.apply("where", m, v, x)
)
converts("prims::fma")(lambda ctx, a, b, c: ctx.apply("add", ctx.apply("mul", a, b), c))
converts("relu6")(lambda ctx, x: ctx.apply("clamp", x, 0, 6))
converts("add.Tensor", "add.Scalar")(lambda ctx, a, b, alpha: _scaled("add", ctx, a, b, alpha))
converts("sub.Tensor", "sub.Scalar")(lambda ctx, a, b, alpha: _scaled("sub", ctx, a, b, alpha))
converts("rsub.Tensor", "rsub.Scalar")(lambda ctx, a, b, alpha: _scaled("sub", ctx, b, a, alpha))


def _scaled(function: str, ctx: Context, a: Operand, b: Operand, alpha: Operand) -> Tensor:
    is_plain = isinstance(alpha, int | float) and alpha == 1
    return ctx.apply(function, a, b if is_plain else ctx.apply("mul", b, alpha))


@converts("_to_copy", "to.dtype", "to.dtype_layout", "to.device", "to.other", "type_as")
@converts("prims::convert_element_type")
def cast(ctx: Context, x: Tensor, *_: Any, **__: Any) -> Tensor:
    return ctx.cast(x)


def _dividing(function: str) -> Callable[..., Tensor]:
    def divide(ctx: Context, a: Operand, b: Operand) -> Tensor:
        if ctx.dtype.startswith("float") or _is_empty(ctx.traced):
            return ctx.apply(function, a, b)
        if not isinstance(b, int):
            divisor = ctx.harmless_if_unused(ctx.apply("cast", b), 1)
            b = ctx.emit(elementwise.checked_divisor(divisor))
        elif not int(constant(b, ctx.dtype)):
            raise ValueError("integer division by zero")
        return ctx.apply(function, a, b)

    return divide


def _is_empty(traced: torch.Tensor) -> bool:
    return any(isinstance(size, int) and size == 0 for size in traced.shape)


converts("floor_divide", "floor_divide.Scalar")(_dividing("floor_divide"))
converts("fmod.Tensor", "fmod.Scalar")(_dividing("fmod"))
converts("remainder.Tensor", "remainder.Scalar", "remainder.Scalar_Tensor")(_dividing("remainder"))


@converts("div.Tensor_mode", "div.Scalar_mode")
def divide(ctx: Context, a: Tensor, b: Operand, *, rounding_mode: str | None) -> Tensor:
    return _dividing(f"{rounding_mode}_divide" if rounding_mode else "div")(ctx, a, b)


converts("pow.Tensor_Scalar", "pow.Tensor_Tensor", "pow.Scalar")(powers.power)


@converts("nextafter")
def next_after(ctx: Context, x: Tensor, towards: Tensor) -> Tensor:
    if (dtype := dtype_name(ctx.traced.dtype, "the result")) != ctx.dtype:
        raise Refused(f"with dtype {dtype}")  # the step would be float32's
    return ctx.apply("nextafter", x, towards)


@converts("round.decimals")
def round_to(ctx: Context, x: Tensor, *, decimals: int) -> Tensor:
    there, back = ("mul", "div") if decimals >= 0 else ("div", "mul")
    scale = 10.0 ** abs(decimals)
    return ctx.apply(back, ctx.apply("round", ctx.apply(there, x, scale)), scale)


@converts("clamp", "clamp.Tensor")
def clamp(ctx: Context, x: Tensor, low: Operand | None, high: Operand | None) -> Tensor:
    if low is None:
        return ctx.apply("clamp_max", x, high)
    return ctx.apply("clamp_min", x, low) if high is None else ctx.apply("clamp", x, low, high)


@converts("gelu")
def gelu(ctx: Context, x: Tensor, *, approximate: str) -> Tensor:
    return ctx.apply("gelu_tanh" if approximate == "tanh" else "gelu", x)
