"""Arithmetic on indices in 32 bits, wherever its range is known to fit.

TVM's own pass keeps a loop in 64 bits if any test or call uses it, and then a GPU divides by a
subroutine.
"""

import itertools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from tvm import tirx
from tvm.ir import Expr, Var

from schedules.kernel.code import mutated, nodes_in
from topi_ext.language.expressions import dtype_of

_LIMIT = 2**31
_AT_CORNERS: dict[type, Callable[[int, int], int]] = {
    tirx.Add: operator.add,
    tirx.Sub: operator.sub,
    tirx.Mul: operator.mul,
    tirx.Min: min,
    tirx.Max: max,
}
_QUOTIENTS, _REMAINDERS = (tirx.Div, tirx.FloorDiv), (tirx.Mod, tirx.FloorMod)
_ARITHMETIC = (*_AT_CORNERS, *_QUOTIENTS, *_REMAINDERS)
_COMPARISONS = (tirx.LT, tirx.LE, tirx.GT, tirx.GE, tirx.EQ, tirx.NE)


class _Short(NamedTuple):
    value: Expr  # an int32
    least: int
    most: int


@tirx.transform.prim_func_pass(opt_level=0)
def shorten_indices(func: tirx.PrimFunc, *_: object) -> tirx.PrimFunc:
    ranges: dict[Var, tuple[int, int]] = {}
    loops = [(x.loop_var, x.min, x.extent) for x in nodes_in(func.body, tirx.For)]
    threads = (x for x in nodes_in(func.body, tirx.AttrStmt) if x.attr_key == "thread_extent")
    for var, start, extent in [*loops, *((x.node.var, tirx.const(0), x.value) for x in threads)]:
        is_fixed = isinstance(start, tirx.IntImm) and isinstance(extent, tirx.IntImm)
        own = (start.value, start.value + extent.value - 1) if is_fixed else (-_LIMIT, _LIMIT)
        ends = (*own, *ranges.get(var, ()))
        ranges[var] = min(ends), max(ends)

    def on_arithmetic(value: Expr, mutator: Any) -> Expr:
        short = dtype_of(value) == "int64" and _shortened(value, ranges)
        return tirx.Cast("int64", short.value) if short else mutator.default_mutate(value)

    def on_test(test: Expr, mutator: Any) -> Expr:
        a = dtype_of(test.a) == "int64" and _shortened(test.a, ranges)
        b = a and _shortened(test.b, ranges)
        return type(test)(a.value, b.value) if a and b else mutator.default_mutate(test)

    return func.with_body(
        mutated(func.body, [(_ARITHMETIC, on_arithmetic), (_COMPARISONS, on_test)])
    )


def _shortened(value: Expr, ranges: dict[Var, tuple[int, int]]) -> _Short | None:
    found = _in_any_range(value, ranges) if dtype_of(value) in ("int32", "int64") else None
    return found if found and -_LIMIT < found.least <= found.most < _LIMIT else None


def _in_any_range(value: Expr, ranges: dict[Var, tuple[int, int]]) -> _Short | None:
    if isinstance(value, tirx.IntImm):
        fits = abs(value.value) < _LIMIT
        return _Short(tirx.const(value.value, "int32"), value.value, value.value) if fits else None
    if isinstance(value, Var):
        return _Short(value.astype("int32"), *ranges[value]) if value in ranges else None
    if isinstance(value, tirx.Cast):
        return _shortened(value.value, ranges)
    if type(value) not in _ARITHMETIC:
        return None
    a = _shortened(value.a, ranges)
    b = a and _shortened(value.b, ranges)
    if not (a and b):
        return None
    if combine := _AT_CORNERS.get(type(value)):
        corners = list(itertools.starmap(combine, itertools.product(a[1:], b[1:])))
        return _Short(type(value)(a.value, b.value), min(corners), max(corners))
    if a.least < 0 or b.least < 1:
        return None
    # Unsigned, which spares a test of the sign.
    dividend, divisor = a.value.astype("uint32"), b.value.astype("uint32")
    if isinstance(value, _QUOTIENTS):
        quotient = tirx.Div(dividend, divisor).astype("int32")
        return _Short(quotient, a.least // b.most, a.most // b.least)
    return _Short(tirx.Mod(dividend, divisor).astype("int32"), 0, min(a.most, b.most - 1))
