"""Functions of single elements, with PyTorch's results at NaN and infinity.

Arithmetic is spelled with TIR's nodes, since its operators fold `x * 0` to 0 even for a NaN.
"""

import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from tvm import tirx
from tvm.ir import Expr
from tvm.tirx import Select

from topi_ext.exponential import exp, tanh
from topi_ext.stage import dtype_of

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
    return dtype_of(x).startswith("float")


def cast(x: Expr, dtype: str) -> Expr:
    if dtype_of(x) == dtype:
        return x
    if dtype == "bool":
        return not_equal(x, like(0, x))
    if is_float(x) and not dtype.startswith("float"):
        # Out of range, LLVM's conversion is undefined; x86, and so PyTorch, gives the minimum.
        wide = "int64" if dtype in ("int64", "uint8") else "int32"
        lowest = np.iinfo(wide).min
        fits = tirx.abs(x) < like(-float(lowest), x)
        return Select(fits, x, like(float(lowest), x)).astype(wide).astype(dtype)
    return x.astype(dtype)


def not_equal(a: Expr, b: Expr) -> Expr:
    return tirx.Not(tirx.EQ(a, b))  # NE is false for a NaN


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
    """Through unsigned integers, since LLVM assumes that signed ones never overflow."""
    dtype = dtype_of(a)
    if dtype not in ("int32", "int64"):
        return operation(a, b)
    return tirx.Cast(dtype, operation(tirx.Cast(f"u{dtype}", a), tirx.Cast(f"u{dtype}", b)))


def sub(a: Expr, b: Expr) -> Expr:
    return _wrapping(tirx.Sub, a, b)


def add(a: Expr, b: Expr) -> Expr:
    return tirx.Or(a, b) if dtype_of(a) == "bool" else _wrapping(tirx.Add, a, b)


def mul(a: Expr, b: Expr) -> Expr:
    return tirx.And(a, b) if dtype_of(a) == "bool" else _wrapping(tirx.Mul, a, b)


def sigmoid(x: Expr) -> Expr:
    return like(1, x) / (like(1, x) + exp(-x))


def hardsigmoid(x: Expr) -> Expr:
    return clamp(x + like(3, x), like(0, x), like(6, x)) / like(6, x)


def gelu(x: Expr) -> Expr:
    return x * like(0.5, x) * (like(1, x) + tirx.erf(x * like(math.sqrt(0.5), x)))


def gelu_tanh(x: Expr) -> Expr:
    inner = like(math.sqrt(2 / math.pi), x) * (x + like(0.044715, x) * x * x * x)
    return x * sigmoid(inner + inner)


def _on_floats(function: Callable[[Expr], Expr]) -> Callable[[Expr], Expr]:
    return lambda x: function(x) if is_float(x) else x


FUNCTIONS: dict[str, Callable[..., Expr]] = {
    "cast": lambda x: x,  # every operand is cast before its function sees it
    "add": add,
    "sub": sub,
    "mul": mul,
    "div": tirx.Div,
    "neg": lambda x: mul(x, like(-1, x)),
    "abs": lambda x: tirx.abs(x) if is_float(x) else Select(x < like(0, x), sub(like(0, x), x), x),
    "maximum": maximum,
    "minimum": minimum,
    "clamp": clamp,
    "clamp_min": at_least,
    "clamp_max": at_most,
    "where": Select,
    "eq": tirx.EQ,
    "ne": not_equal,
    "lt": tirx.LT,
    "le": tirx.LE,
    "gt": tirx.GT,
    "ge": tirx.GE,
    "isnan": is_nan,
    "logical_and": tirx.And,
    "logical_or": tirx.Or,
    "logical_xor": not_equal,
    "logical_not": tirx.Not,
    "floor": _on_floats(tirx.floor),
    "ceil": _on_floats(tirx.ceil),
    "trunc": _on_floats(tirx.trunc),
    "round": _on_floats(tirx.nearbyint),
    "reciprocal": lambda x: tirx.Div(like(1, x), x),
    "sqrt": tirx.sqrt,
    "rsqrt": lambda x: tirx.Div(like(1, x), tirx.sqrt(x)),
    "pow": tirx.power,
    "exp": exp,
    "log": tirx.log,
    "sin": tirx.sin,
    "cos": tirx.cos,
    "erf": tirx.erf,
    "tanh": tanh,
    "sigmoid": sigmoid,
    "relu": lambda x: at_least(x, like(0, x)),
    "leaky_relu": lambda x, slope: Select(tirx.GT(x, like(0, x)), x, tirx.Mul(x, slope)),
    "hardsigmoid": hardsigmoid,
    "hardswish": lambda x: x * hardsigmoid(x),
    "silu": lambda x: x / (like(1, x) + exp(-x)),
    "gelu": gelu,
    "gelu_tanh": gelu_tanh,
}
