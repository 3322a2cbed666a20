"""Python's arithmetic on sizes that are known only at run time."""

import operator
from collections.abc import Callable

from tvm import tirx
from tvm.ir import Expr

from relay_frontend.importing.builder import Builder, Refused
from relay_frontend.importing.tensors import Operand
from topi_ext.language.sizes import Size

_LARGEST_EXACT_TERM = 1024  # of a fraction whose product with any real size float64 holds exactly


def _expression(value: Operand) -> Expr:
    """Python's numbers are 64 bits wide, where TVM's would default to 32."""
    dtypes = {bool: "bool", int: "int64", float: "float64"}
    return tirx.const(value, dtypes[type(value)]) if type(value) in dtypes else value


def _real(value: Expr) -> Expr:
    return value.astype("float64")


def _whole(value: Expr) -> Expr:
    return value.astype("int64")


def _is_real(value: Expr) -> bool:
    return "float" in str(value.ty)


def _power(base: Expr, exponent: Expr) -> Expr:
    if _is_real(base) or _is_real(exponent):
        return tirx.power(_real(base), _real(exponent))
    if not isinstance(exponent, tirx.IntImm) or exponent.value < 1:
        raise Refused("of a size, with an exponent that is not a positive constant")
    return base if exponent.value == 1 else base * _power(base, exponent - 1)


def _floor_divide(a: Expr, b: Expr) -> Expr:
    return tirx.floor(_real(a) / _real(b)) if _is_real(a) or _is_real(b) else a // b


FUNCTIONS: dict[str, Callable[..., Expr]] = {  # under Python's names
    **{
        name: getattr(operator, name)
        for name in ("add", "sub", "mul", "neg", "lt", "le", "gt", "ge")
    },
    "eq": tirx.EQ,
    "ne": tirx.NE,
    "and_": tirx.And,
    "or_": tirx.Or,
    "not_": tirx.Not,
    "floordiv": _floor_divide,
    "mod": lambda a, b: a - b * _floor_divide(a, b) if _is_real(a) or _is_real(b) else a % b,
    "truediv": lambda a, b: _real(a) / _real(b),
    "pow": _power,
    "floor": lambda a: _whole(tirx.floor(a)),
    "ceil": lambda a: _whole(tirx.ceil(a)),
    "trunc": _whole,
    "float": _real,
    "min": tirx.min,
    "max": tirx.max,
    "sqrt": lambda a: tirx.sqrt(_real(a)),
}


def compute(function: str, builder: Builder, *operands: Operand) -> Operand:
    """One of `FUNCTIONS`. A constant result is a Python number."""
    result: Expr = builder.simplify(FUNCTIONS[function](*map(_expression, operands)))
    return result.value if isinstance(result, tirx.FloatImm) else result


def scaled(builder: Builder, size: Size, scale: Expr | float) -> Size:
    """`int(size * scale)`, in float64."""
    if isinstance(scale, int | float):
        if isinstance(size, int):
            return int(size * scale)
        above, below = float(scale).as_integer_ratio()
        if max(above, below) <= _LARGEST_EXACT_TERM:
            return builder.simplify(size * above // below)
        scale = tirx.const(scale, "float64")
    return (tirx.convert(size).astype("float64") * scale).astype("int64")
