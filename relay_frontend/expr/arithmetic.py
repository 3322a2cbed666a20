"""Functions of single elements."""

from collections.abc import Callable

import numpy as np

from relay_frontend.expr.broadcasting import binary
from relay_frontend.expr.operands import Call
from relay_frontend.expr.tree import reading
from relay_frontend.importing.tensors import Tensor, dtype_of
from topi_ext.language.dtypes import is_float_type

_FLOATS = ("float", "bfloat")
_BITS = ("int", "uint", "bool")


def _checked(name: str, dtypes: tuple[str, ...], *operands: Tensor) -> Call:
    call = Call(name, *operands)
    if not call.dtype.startswith(dtypes):
        raise TypeError(f"{name} takes {dtypes[0]} tensors, not {call.dtype}; use relay.cast")
    return call


def _unary(
    name: str, function: str = "", dtypes: tuple[str, ...] = ("",)
) -> Callable[[Tensor], Tensor]:
    def apply(data: Tensor) -> Tensor:
        return _checked(name, dtypes, data).apply(function or name, data)

    apply.__name__ = apply.__qualname__ = name
    return apply


def _binary(
    name: str, function: str = "", dtypes: tuple[str, ...] = ("",)
) -> Callable[[Tensor, Tensor], Tensor]:
    def apply(lhs: Tensor, rhs: Tensor) -> Tensor:
        _checked(name, dtypes, lhs, rhs)
        return binary(name, function or name, lhs, rhs)

    apply.__name__ = apply.__qualname__ = name
    return apply


abs = _unary("abs")
sign = _unary("sign")
floor = _unary("floor")
ceil = _unary("ceil")
trunc = _unary("trunc")
isnan = _unary("isnan")
isinf = _unary("isinf")
negative = _unary("negative", "neg")
exp = _unary("exp", dtypes=_FLOATS)
log = _unary("log", dtypes=_FLOATS)
log2 = _unary("log2", dtypes=_FLOATS)
log10 = _unary("log10", dtypes=_FLOATS)
sqrt = _unary("sqrt", dtypes=_FLOATS)
rsqrt = _unary("rsqrt", dtypes=_FLOATS)
sigmoid = _unary("sigmoid", dtypes=_FLOATS)
tanh = _unary("tanh", dtypes=_FLOATS)
erf = _unary("erf", dtypes=_FLOATS)
sin = _unary("sin", dtypes=_FLOATS)
cos = _unary("cos", dtypes=_FLOATS)
tan = _unary("tan", dtypes=_FLOATS)
sinh = _unary("sinh", dtypes=_FLOATS)
cosh = _unary("cosh", dtypes=_FLOATS)
asin = _unary("asin", dtypes=_FLOATS)
acos = _unary("acos", dtypes=_FLOATS)
atan = _unary("atan", dtypes=_FLOATS)
asinh = _unary("asinh", dtypes=_FLOATS)
acosh = _unary("acosh", dtypes=_FLOATS)
atanh = _unary("atanh", dtypes=_FLOATS)
logical_not = _unary("logical_not", dtypes=("bool",))
bitwise_not = _unary("bitwise_not", dtypes=_BITS)

add = _binary("add")
subtract = _binary("subtract", "sub")
multiply = _binary("multiply", "mul")
divide = _binary("divide", "div")
floor_divide = _binary("floor_divide")
trunc_divide = _binary("trunc_divide")
mod = _binary("mod", "fmod")
trunc_mod = _binary("trunc_mod", "fmod")
floor_mod = _binary("floor_mod", "remainder")
power = _binary("power", "pow")
maximum = _binary("maximum")
minimum = _binary("minimum")
equal = _binary("equal", "eq")
not_equal = _binary("not_equal", "ne")
less = _binary("less", "lt")
less_equal = _binary("less_equal", "le")
greater = _binary("greater", "gt")
greater_equal = _binary("greater_equal", "ge")
logical_and = _binary("logical_and", dtypes=("bool",))
logical_or = _binary("logical_or", dtypes=("bool",))
logical_xor = _binary("logical_xor", dtypes=("bool",))
bitwise_and = _binary("bitwise_and", dtypes=_BITS)
bitwise_or = _binary("bitwise_or", dtypes=_BITS)
bitwise_xor = _binary("bitwise_xor", dtypes=_BITS)
left_shift = _binary("left_shift", "bitwise_left_shift", _BITS)
right_shift = _binary("right_shift", "bitwise_right_shift", _BITS)


def round(data: Tensor) -> Tensor:
    """A tie goes away from zero."""
    call = Call("round", data)
    if not is_float_type(call.dtype):
        return data
    x = call.widened(data)
    real = dtype_of(x)
    # With 0.5 itself, the sum would round up for the float just below 0.5.
    almost_half = float(np.nextafter(np.array(0.5, real), np.array(0, real)))
    nudged = call.apply("add", x, call.apply("copysign", almost_half, x, dtype=real), dtype=real)
    return call.cast(call.apply("trunc", nudged, dtype=real))


def isfinite(data: Tensor) -> Tensor:
    return logical_not(logical_or(isnan(data), isinf(data)))


def clip(a: Tensor, a_min: float, a_max: float) -> Tensor:
    call = Call("clip", a)
    bounds = [call.known("a_min", a_min), call.known("a_max", a_max)]
    if not all(isinstance(bound, int | float) for bound in bounds):
        raise call.error(f"a_min and a_max must both be numbers, not {bounds}")
    if "int" in call.dtype:  # or a bound beyond the dtype would wrap around
        limits = np.iinfo(call.dtype)
        bounds = [int(min(max(bound, limits.min), limits.max)) for bound in bounds]
    return call.apply("clamp", a, *bounds)


def cast(data: Tensor, dtype: str) -> Tensor:
    return Call("cast", data, dtype=dtype).cast(data)


def cast_like(data: Tensor, dtype_like: Tensor) -> Tensor:
    return reading(Call("cast_like", dtype_like, data).cast(data), data, dtype_like)


def copy(data: Tensor) -> Tensor:
    """No value is ever changed in place, so it needs no copy."""
    Call("copy", data)
    return data


def where(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    call = Call("where", x, y, condition)
    call.require_one_dtype(x, y)
    return call.apply("where", condition, x, y)
