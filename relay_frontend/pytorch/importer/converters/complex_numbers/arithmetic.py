"""Making complex tensors, taking them apart, and arithmetic on them."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from relay_frontend.importing import complex_values as values
from relay_frontend.importing import products
from relay_frontend.importing.complex_values import (
    Complex,
    Value,
    as_complex,
    over_i,
    parts_of,
    times_i,
)
from relay_frontend.importing.tensors import Tensor, dtype_of, is_tensor, shape_of
from relay_frontend.pytorch.importer.converters.complex_numbers.table import converts_complex
from relay_frontend.pytorch.importer.converters.interface import Context

_LARGEST_POWER_BY_PRODUCTS = 16


def _unary(function: Callable[[Context, Complex], Any]) -> Callable[..., Any]:
    return lambda ctx, z: function(ctx, as_complex(ctx, z))


converts_complex("complex")(values.joined)
converts_complex("polar")(values.polar)
converts_complex("view_as_complex", "view_as_complex_copy")(values.from_pairs)
converts_complex("view_as_real", "view_as_real_copy")(_unary(values.as_pairs))
converts_complex("real")(_unary(lambda ctx, z: z.real))
converts_complex("imag")(_unary(lambda ctx, z: z.imaginary))
converts_complex("conj", "_conj", "_conj_copy", "conj_physical", "_conj_physical")(
    _unary(values.conjugate)
)
converts_complex("alias", "detach", "clone", "contiguous", "lift_fresh_copy")(lambda ctx, z, **_: z)
converts_complex("resolve_conj", "resolve_neg")(lambda ctx, z: z)
converts_complex("abs")(_unary(values.magnitude))
converts_complex("angle")(_unary(values.angle))
converts_complex("exp")(_unary(values.exp))
converts_complex("log")(_unary(values.log))
converts_complex("sqrt")(_unary(values.sqrt))
converts_complex("rsqrt")(lambda ctx, z: values.divide(ctx, 1, values.sqrt(ctx, z)))
converts_complex("log2")(lambda ctx, z: values.divide(ctx, values.log(ctx, z), math.log(2)))
converts_complex("log10")(lambda ctx, z: values.divide(ctx, values.log(ctx, z), math.log(10)))
converts_complex("sinh")(values.sinh)
converts_complex("cosh")(values.cosh)
converts_complex("tanh")(values.tanh)
converts_complex("sin")(lambda ctx, z: over_i(ctx, values.sinh(ctx, times_i(ctx, z))))
converts_complex("cos")(lambda ctx, z: values.cosh(ctx, times_i(ctx, z)))
converts_complex("tan")(lambda ctx, z: over_i(ctx, values.tanh(ctx, times_i(ctx, z))))
converts_complex("reciprocal")(lambda ctx, z: values.divide(ctx, 1, z))
converts_complex("mul.Tensor", "mul.Scalar")(values.multiply)
converts_complex("div.Tensor", "div.Scalar")(values.divide)


def _scaled(function: str, ctx: Context, a: Value, b: Value, alpha: Value) -> Complex:
    if not (isinstance(alpha, int | float) and alpha == 1):
        b = values.multiply(ctx, as_complex(ctx, b), alpha)
    return values.add(ctx, a, b, function)


converts_complex("add.Tensor", "add.Scalar")(partial(_scaled, "add"))
converts_complex("sub.Tensor", "sub.Scalar")(partial(_scaled, "sub"))
converts_complex("rsub.Tensor", "rsub.Scalar")(
    lambda ctx, a, b, alpha: _scaled("sub", ctx, b, a, alpha)
)


@converts_complex("_to_copy", "to.dtype", "to.dtype_layout", "to.device", "to.other", "type_as")
@converts_complex("prims::convert_element_type")
def cast(ctx: Context, x: Value, *_: Any, **__: Any) -> Tensor | Complex:
    if ctx.traced.is_complex():
        return as_complex(ctx, x)
    real, imaginary = parts_of(x)
    return ctx.apply("logical_or", real, imaginary) if ctx.dtype == "bool" else ctx.cast(real)


@converts_complex("copy")
def copy(ctx: Context, x: Value, source: Value, _non_blocking: bool) -> Tensor | Complex:
    shape = shape_of(parts_of(x)[0])
    result = cast(ctx, source)
    if not isinstance(result, Complex):
        return ctx.expand(result, shape)
    return Complex(ctx.expand(result.real, shape), ctx.expand(result.imaginary, shape))


@converts_complex("sigmoid")
def sigmoid(ctx: Context, z: Complex) -> Complex:
    """With the exponential of whichever of z and -z cannot overflow."""
    is_left = ctx.apply("lt", z.real, 0)
    small = values.exp(ctx, values.multiply(ctx, z, ctx.apply("where", is_left, 1, -1)))
    above = (ctx.apply("where", is_left, *pair) for pair in zip(parts_of(small), (1, 0)))
    return values.divide(ctx, Complex(*above), values.add(ctx, small, 1))


@converts_complex("nan_to_num")
def nan_to_num(ctx: Context, z: Complex, nan: Any, highest: Any, lowest: Any) -> Complex:
    limits = np.finfo(ctx.dtype)
    stand_ins = {
        math.inf: float(limits.max) if highest is None else highest,
        -math.inf: float(limits.min) if lowest is None else lowest,
    }

    def finite(part: Tensor) -> Tensor:
        result = ctx.apply("where", ctx.apply("isnan", part), nan or 0, part)
        for infinity, stand_in in stand_ins.items():
            result = ctx.apply("where", ctx.apply("eq", part, infinity), stand_in, result)
        return result

    return Complex(finite(z.real), finite(z.imaginary))


@converts_complex("sgn")
def sign(ctx: Context, x: Value) -> Complex:
    z = as_complex(ctx, x)
    length = values.magnitude(ctx, z)
    return values.divide(ctx, z, ctx.apply("where", ctx.apply("eq", length, 0), 1, length))


@converts_complex("pow.Tensor_Scalar", "pow.Tensor_Tensor", "pow.Scalar")
def power(ctx: Context, base: Value, exponent: Any) -> Complex:
    z = as_complex(ctx, base)
    if isinstance(exponent, int | float) and exponent == 0.5:
        return values.sqrt(ctx, z)
    is_whole = isinstance(exponent, int | float) and float(exponent).is_integer()
    if not is_whole or abs(exponent) > _LARGEST_POWER_BY_PRODUCTS:
        return values.exp(ctx, values.multiply(ctx, values.log(ctx, z), exponent))
    if exponent == 0:
        return values.joined(ctx, ctx.full(shape_of(z.real), 1), 0)
    result = z
    for bit in bin(int(abs(exponent)))[3:]:
        result = values.multiply(ctx, result, result)
        result = values.multiply(ctx, result, z) if bit == "1" else result
    return result if exponent > 0 else values.divide(ctx, 1, result)


def _either_part(function: str, join: str, ctx: Context, *operands: Value) -> Tensor:
    parts = [parts_of(x) for x in operands]
    is_wide = any(is_tensor(real) and dtype_of(real) == "float64" for real, _ in parts)
    dtype = "float64" if is_wide else "float32"
    return ctx.apply(join, *(ctx.apply(function, *own, dtype=dtype) for own in zip(*parts)))


converts_complex("eq.Tensor", "eq.Scalar")(partial(_either_part, "eq", "logical_and"))
converts_complex("ne.Tensor", "ne.Scalar")(partial(_either_part, "ne", "logical_or"))
converts_complex("isnan")(partial(_either_part, "isnan", "logical_or"))
converts_complex("isinf")(partial(_either_part, "isinf", "logical_or"))


@converts_complex("matmul", "mm", "bmm", "mv", "dot")
def matmul(ctx: Context, a: Value, b: Value) -> Complex:
    return values.product(ctx, a, b, partial(products.matmul, ctx))


@converts_complex("linear")
def linear(ctx: Context, x: Value, weight: Value, bias: Value | None) -> Complex:
    result = values.product(ctx, x, weight, lambda a, b: products.linear(ctx, a, b, None))
    return result if bias is None else values.add(ctx, result, bias)


@converts_complex("addmm", "baddbmm", "addmv")
def addmm(ctx: Context, x: Value, a: Value, b: Value, *, beta: Value, alpha: Value) -> Complex:
    result = values.multiply(ctx, matmul(ctx, a, b), alpha)
    return result if beta == 0 else _scaled("add", ctx, result, x, beta)  # then NaN is ignored
