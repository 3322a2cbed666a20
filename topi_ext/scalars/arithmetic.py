"""Arithmetic on single elements, with PyTorch's results at NaN and infinity.

Arithmetic is spelled with TIR's nodes, since its operators fold `x * 0` to 0 even for a NaN.
"""

import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from tvm import tirx
from tvm.ir import Expr
from tvm.tirx import Select

from topi_ext.language.dtypes import HALF_FLOATS, is_float_type
from topi_ext.language.expressions import dtype_of

Scalar: TypeAlias = bool | int | float | Expr


def constant(value: Scalar, dtype: str) -> Expr:
    """A Python number or a size as `dtype`, wrapping or overflowing as a cast does."""
    if isinstance(value, Expr):
        return cast(value, dtype)
    with np.errstate(all="ignore"):
        return tirx.const(np.array(value).astype(dtype).item(), dtype)


def like(value: float, x: Expr) -> Expr:
    return constant(value, dtype_of(x))


def is_float(x: Expr) -> bool:
    return is_float_type(dtype_of(x))


def is_signed(x: Expr) -> bool:
    return dtype_of(x).startswith("int")


def cast(x: Expr, dtype: str) -> Expr:
    if dtype_of(x) == dtype:
        return x
    if dtype_of(x) in HALF_FLOATS:
        return cast(x.astype("float32"), dtype)
    if dtype == "bool":
        return not_equal(x, like(0, x))
    if is_float(x) and not is_float_type(dtype):
        # Out of range, LLVM's conversion is undefined; x86, and so PyTorch, gives the minimum.
        wide = "int64" if dtype in ("int64", "uint8") else "int32"
        lowest = np.iinfo(wide).min
        fits = tirx.abs(x) < like(-float(lowest), x)
        return Select(fits, x, like(float(lowest), x)).astype(wide).astype(dtype)
    return x.astype(dtype)


def compare(test: Callable[[Expr, Expr], Expr], a: Expr, b: Expr) -> Expr:
    """TVM would have LLVM compare booleans as floats."""
    return test(*(tirx.Cast("int32", x) if dtype_of(x) == "bool" else x for x in (a, b)))


def not_equal(a: Expr, b: Expr) -> Expr:
    return tirx.Not(compare(tirx.EQ, a, b))  # NE is false for a NaN


def is_nan(x: Expr) -> Expr:
    return not_equal(x, x) if is_float(x) else tirx.const(False, "bool")


def maximum(a: Expr, b: Expr) -> Expr:
    if dtype_of(a) == "bool":
        return tirx.Or(a, b)
    return Select(tirx.Or(tirx.GT(a, b), is_nan(a)), a, b)


def minimum(a: Expr, b: Expr) -> Expr:
    if dtype_of(a) == "bool":
        return tirx.And(a, b)
    return Select(tirx.Or(tirx.LT(a, b), is_nan(a)), a, b)


def at_least(x: Expr, low: Expr) -> Expr:
    """`maximum`, in one instruction where the bound is a number."""
    if isinstance(low, tirx.FloatImm) and not math.isnan(low.value):
        return Select(tirx.LT(x, low), low, x)
    return maximum(x, low)


def at_most(x: Expr, high: Expr) -> Expr:
    if isinstance(high, tirx.FloatImm) and not math.isnan(high.value):
        return Select(tirx.GT(x, high), high, x)
    return minimum(x, high)


def clamp(x: Expr, low: Expr, high: Expr) -> Expr:
    return at_most(at_least(x, low), high)


def rounded(x: Expr) -> Expr:
    """A product that is rounded before it is added, as in PyTorch, and not fused into an FMA."""
    return tirx.Min(x, tirx.max_value(dtype_of(x)))


def _wrapping(operation: Callable[[Expr, Expr], Expr], a: Expr, b: Expr) -> Expr:
    """Through unsigned integers, since TVM's algebra assumes that signed ones never overflow."""
    dtype = dtype_of(a)
    if dtype not in ("int32", "int64"):
        return operation(a, b)
    return tirx.Cast(dtype, operation(_unsigned(a), _unsigned(b)))


def _unsigned(x: Expr) -> Expr:
    """TVM's simplifier refuses to cast a negative constant."""
    is_negative = isinstance(x, tirx.IntImm) and x.value < 0
    return (tirx.reinterpret if is_negative else tirx.Cast)(f"u{dtype_of(x)}", x)


def sub(a: Expr, b: Expr) -> Expr:
    return _wrapping(tirx.Sub, a, b)


def add(a: Expr, b: Expr) -> Expr:
    return tirx.Or(a, b) if dtype_of(a) == "bool" else _wrapping(tirx.Add, a, b)


def mul(a: Expr, b: Expr) -> Expr:
    return tirx.And(a, b) if dtype_of(a) == "bool" else _wrapping(tirx.Mul, a, b)


def negative(x: Expr) -> Expr:
    return mul(x, like(-1, x))


def libm(name: str, *operands: Expr) -> Expr:
    """A function of C's math library, whose names CUDA shares."""
    dtype = dtype_of(operands[0])
    return tirx.call_pure_extern(dtype, f"{name}f" if dtype == "float32" else name, *operands)
