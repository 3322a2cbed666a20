"""Python's arithmetic on dynamic sizes."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from tvm import tirx

from relay_frontend.pytorch.importer.converters.context import (
    Context,
    Size,
    Tensor,
    axis_of,
    shape_of,
)
from relay_frontend.pytorch.importer.converters.registry import CONVERTERS, Refused, converts


@converts("sym_size.int")
def size(ctx: Context, x: Tensor, dim: int) -> Size:
    return shape_of(x)[axis_of(x, dim)]


@converts("sym_numel")
def numel(ctx: Context, x: Tensor) -> Size:
    return ctx.product(shape_of(x))


def _expression(value: Any) -> Any:
    """Python's numbers are 64 bits wide, where TVM's would default to 32."""
    dtypes = {bool: "bool", int: "int64", float: "float64"}
    return tirx.const(value, dtypes[type(value)]) if type(value) in dtypes else value


def _real(value: Any) -> Any:
    return value.astype("float64")


def _whole(value: Any) -> Any:
    return value.astype("int64")


def _is_real(value: Any) -> bool:
    return "float" in str(value.ty)


def _power(base: Any, exponent: Any) -> Any:
    if _is_real(base) or _is_real(exponent):
        return tirx.power(_real(base), _real(exponent))
    if not isinstance(exponent, tirx.IntImm) or exponent.value < 1:
        raise Refused("of a size, with an exponent that is not a positive constant")
    return base if exponent.value == 1 else base * _power(base, exponent - 1)


def _floor_divide(a: Any, b: Any) -> Any:
    return tirx.floor(_real(a) / _real(b)) if _is_real(a) or _is_real(b) else a // b


_ARITHMETIC: dict[str, Callable[..., Any]] = {
    **{
        name: getattr(operator, name)
        for name in ("add", "sub", "mul", "neg", "lt", "le", "gt", "ge")
    },
    "eq": tirx.EQ,
    "ne": tirx.NE,
    "and_": tirx.And,
    "or_": tirx.Or,
    "sym_not": tirx.Not,
    "floordiv": _floor_divide,
    "mod": lambda a, b: a - b * _floor_divide(a, b) if _is_real(a) or _is_real(b) else a % b,
    "truediv": lambda a, b: _real(a) / _real(b),
    "pow": _power,
    "floor": lambda a: _whole(tirx.floor(a)),
    "ceil": lambda a: _whole(tirx.ceil(a)),
    "trunc": _whole,
    "sym_int": _whole,
    "sym_float": _real,
    "sym_min": tirx.min,
    "sym_max": tirx.max,
    "_sym_sqrt": lambda a: tirx.sqrt(_real(a)),
    "sym_sqrt": lambda a: tirx.sqrt(_real(a)),
}


def _arithmetic(function: Callable[..., Any], ctx: Context, *operands: Any) -> Any:
    result = ctx.simplify(function(*map(_expression, operands)))
    return result.value if isinstance(result, tirx.FloatImm) else result


CONVERTERS.update({name: partial(_arithmetic, f) for name, f in _ARITHMETIC.items()})
CONVERTERS["sym_sum"] = lambda ctx, terms: ctx.simplify(sum(terms))
