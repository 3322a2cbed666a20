"""Every function of single elements, by name. Its operands all have the one dtype."""

import functools
import math
import operator
from collections.abc import Callable

from tvm import tirx
from tvm.ir import Expr
from tvm.tirx import Select

from topi_ext.language.expressions import dtype_of
from topi_ext.scalars import activations, arithmetic, bits, division, rough
from topi_ext.scalars.arithmetic import is_float, is_nan, like, not_equal
from topi_ext.scalars.exponential import erf, exp, tanh

# TVM's own versions of these are formulas that overflow or cancel, or are missing on a target.
FROM_LIBM = (
    *("tan", "asin", "acos", "atan", "atan2", "sinh", "cosh", "asinh", "acosh", "atanh"),
    *("exp2", "expm1", "log2", "log10", "log1p", "erfc", "lgamma"),
    *("hypot", "copysign", "nextafter"),
)


def _on_floats(function: Callable[[Expr], Expr]) -> Callable[[Expr], Expr]:
    return lambda x: function(x) if is_float(x) else x


def _abs(x: Expr) -> Expr:
    return tirx.abs(x) if is_float(x) else Select(tirx.LT(x, like(0, x)), arithmetic.negative(x), x)


def _sign(x: Expr) -> Expr:
    if dtype_of(x) == "bool":
        return x
    zero = like(0, x)
    return Select(tirx.GT(x, zero), like(1, x), Select(tirx.LT(x, zero), like(-1, x), zero))


def _is_infinite(x: Expr) -> Expr:
    return tirx.EQ(tirx.abs(x), like(math.inf, x)) if is_float(x) else tirx.const(False, "bool")


def _ignoring_nan(extreme: Callable[[Expr, Expr], Expr]) -> Callable[[Expr, Expr], Expr]:
    return lambda a, b: Select(is_nan(a), b, Select(is_nan(b), a, extreme(a, b)))


FUNCTIONS: dict[str, Callable[..., Expr]] = {
    "cast": lambda x: x,  # every operand is cast before its function sees it
    "add": arithmetic.add,
    "sub": arithmetic.sub,
    "mul": arithmetic.mul,
    "div": tirx.Div,
    "trunc_divide": division.trunc_divide,
    "floor_divide": division.floor_divide,
    "fmod": division.fmod,
    "remainder": division.remainder,
    "neg": arithmetic.negative,
    "abs": _abs,
    "sign": _sign,
    "maximum": arithmetic.maximum,
    "minimum": arithmetic.minimum,
    "fmax": _ignoring_nan(arithmetic.maximum),
    "fmin": _ignoring_nan(arithmetic.minimum),
    "clamp": arithmetic.clamp,
    "clamp_min": arithmetic.at_least,
    "clamp_max": arithmetic.at_most,
    "where": Select,
    "eq": functools.partial(arithmetic.compare, tirx.EQ),
    "ne": not_equal,
    "lt": functools.partial(arithmetic.compare, tirx.LT),
    "le": functools.partial(arithmetic.compare, tirx.LE),
    "gt": functools.partial(arithmetic.compare, tirx.GT),
    "ge": functools.partial(arithmetic.compare, tirx.GE),
    "isnan": is_nan,
    "isinf": _is_infinite,
    "signbit": bits.sign_bit,
    "logical_and": tirx.And,
    "logical_or": tirx.Or,
    "logical_xor": not_equal,
    "logical_not": tirx.Not,
    "bitwise_and": bits.bitwise(operator.and_, tirx.And),
    "bitwise_or": bits.bitwise(operator.or_, tirx.Or),
    "bitwise_xor": bits.bitwise(operator.xor, not_equal),
    "bitwise_not": bits.invert,
    "bitwise_left_shift": bits.shift_left,
    "bitwise_right_shift": bits.shift_right,
    "floor": _on_floats(tirx.floor),
    "ceil": _on_floats(tirx.ceil),
    "trunc": _on_floats(tirx.trunc),
    "round": _on_floats(tirx.nearbyint),
    "reciprocal": lambda x: tirx.Div(like(1, x), x),
    "sqrt": tirx.sqrt,
    "rsqrt": lambda x: tirx.Div(like(1, x), tirx.sqrt(x)),
    "pow": lambda a, b: tirx.call_intrin(a.ty, "tirx.pow", a, b),  # TVM's prints a warning
    "exp": exp,
    "log": tirx.log,
    "sin": tirx.sin,
    "cos": tirx.cos,
    "erf": erf,
    "tanh": tanh,
    **{name: functools.partial(arithmetic.libm, name) for name in FROM_LIBM},
    "sigmoid": activations.sigmoid,
    "log_sigmoid": activations.log_sigmoid,
    "relu": lambda x: arithmetic.at_least(x, like(0, x)),
    "leaky_relu": activations.leaky_relu,
    "elu": activations.elu,
    "softplus": activations.softplus,
    "mish": activations.mish,
    "hardsigmoid": activations.hardsigmoid,
    "hardswish": lambda x: x * activations.hardsigmoid(x),
    "silu": activations.silu,
    "gelu": activations.gelu,
    "gelu_tanh": activations.gelu_tanh,
    # For float32 alone.
    "to_tf32": bits.to_tf32,
    "rough_sigmoid": rough.sigmoid,
    "rough_silu": rough.silu,
    "rough_gelu": rough.gelu,
}
