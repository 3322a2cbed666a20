"""What a symbolic size is taken for, where a rule's choice depends on it."""

import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

import tvm
from tvm import tirx
from tvm.ir import Var

from schedules.kernel.code import nodes_in, substituted
from topi_ext.language.expressions import dtype_of
from topi_ext.language.sizes import Size

_UNKNOWN_SIZE = 32  # a few vectors or a warp: neither tiny nor worth blocking for
_typical: ContextVar[Mapping[str, int] | None] = ContextVar("typical", default=None)


def estimate(sizes: Iterable[Size], unknown: int = _UNKNOWN_SIZE) -> int:
    """The product of the sizes."""
    typical = _typical.get() or {}
    return math.prod(
        size if isinstance(size, int) else value_at(size, typical) or unknown for size in sizes
    )


@contextmanager
def typical_sizes(values: Mapping[str, int]) -> Iterator[None]:
    """Within it, `estimate` takes symbols of these names for these values."""
    token = _typical.set(values)
    try:
        yield
    finally:
        _typical.reset(token)


def value_at(size: Size, values: Mapping[str, int]) -> int | None:
    """The size, if it is positive and `values` names all that it depends on."""
    value = number_at(size, values) if values else None
    return value if isinstance(value, int) and value > 0 else None


def number_at(expr: Size, values: Mapping[str, float]) -> int | float | None:
    """A formula of symbols as a number, if `values` names them all."""
    if isinstance(expr, int):
        return expr
    symbols = nodes_in(expr, Var)
    if any(var.name not in values for var in symbols):
        return None
    numbers = {var: tirx.const(values[var.name], dtype_of(var)) for var in symbols}
    result = tvm.sym.Analyzer().simplify(substituted(expr, numbers))
    return result.value if isinstance(result, tirx.IntImm | tirx.FloatImm) else None
