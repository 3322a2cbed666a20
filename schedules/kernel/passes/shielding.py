"""Keep TVM's range analysis away from what it fails on.

That is named vectors and cast comparisons, constants whose arithmetic wraps or divides by zero,
and the quotient of an index that runs backwards.
"""

import numpy as np
from tvm import tirx
from tvm.ir import Expr, TensorLoad, Var
from tvm.ir.prim.expr import BitwiseXor

from schedules.kernel.code import nodes_in
from topi_ext.language.expressions import mapped

_INDICES = {"int32", "int64"}


@tirx.transform.prim_func_pass(opt_level=0)
def shield_names(func: tirx.PrimFunc, *_: object) -> tirx.PrimFunc:
    loops = [loop.loop_var for loop in nodes_in(func.body, tirx.For)]
    loops += [axis.var for axis in nodes_in(func.body, tirx.IterVar)]

    def floored(part: tirx.FloorDiv | tirx.FloorMod) -> Expr:
        """`FlattenBuffer` would make (22 - i) // 3 into (21 - i) // 3."""
        return type(part)(_unfoldable(part.a), part.b) if _may_fall(part.a, loops) else part

    rules = [(tirx.Let, _name), (tirx.Div, _quotient), (tirx.Sub, _difference), (tirx.Cast, _cast)]
    rules += [(tirx.FloorDiv, floored), (tirx.FloorMod, floored)]
    rules += [((tirx.LT, tirx.LE, tirx.GT, tirx.GE), _comparison)]
    return func.with_body(mapped(func.body, rules))


def _may_fall(index: Expr, loops: list[Var]) -> bool:
    """Whether one of `loops` is subtracted in `index`, or has a negative factor."""
    negated = [difference.b for difference in nodes_in(index, tirx.Sub)]
    for product in nodes_in(index, tirx.Mul):
        if any(isinstance(n, tirx.IntImm) and n.value < 0 for n in (product.a, product.b)):
            negated.append(product)
    return any(var.same_as(loop) for n in negated for var in nodes_in(n, Var) for loop in loops)


def _name(let: tirx.Let) -> tirx.Let:
    return tirx.Let(let.var, _reinterpreted(let.value), let.body)


def _quotient(quotient: tirx.Div) -> tirx.Div:
    a, b = quotient.a, quotient.b
    is_safe = isinstance(b, Var | TensorLoad) or (isinstance(b, tirx.FloatImm) and b.value)
    return quotient if is_safe or "float" not in _dtype(b) else tirx.Div(a, _reinterpreted(b))


def _difference(difference: tirx.Sub) -> tirx.Sub:
    a, b = difference.a, difference.b
    return tirx.Sub(_unfoldable(a), b) if _dtype(a).startswith("uint") else difference


def _comparison(test: Expr) -> Expr:
    """The analysis reads x < 0 as x <= -1, and aborts the process if that wraps."""
    if "int" not in _dtype(test.a) or not (_is_extreme(test.a) or _is_extreme(test.b)):
        return test
    return type(test)(*(_unfoldable(side) for side in (test.a, test.b)))


def _is_extreme(value: Expr) -> bool:
    value = value.value if isinstance(value, tirx.Broadcast) else value
    if not isinstance(value, tirx.IntImm):
        return False
    limits = np.iinfo(_dtype(value))
    return value.value in (limits.min, limits.max)


def _cast(cast: tirx.Cast) -> Expr:
    dtypes = {_dtype(value).partition("x")[0] for value in (cast, cast.value)}
    may_wrap = all("int" in dtype for dtype in dtypes) and not dtypes <= _INDICES
    if not may_wrap:
        return cast
    shielded = tirx.Cast(cast.ty, _unfoldable(cast.value))
    # The analysis takes the cast of an unsigned number never to be negative.
    may_turn_negative = _dtype(cast.value) == f"u{_dtype(cast)}"
    return _reinterpreted(shielded) if may_turn_negative else shielded


def _reinterpreted(value: Expr) -> Expr:
    """The analysis does not look into a call, and reinterpreting a type as itself costs nothing."""
    return tirx.call_intrin(value.ty, "tirx.reinterpret", value)


def _unfoldable(integer: Expr) -> Expr:
    """Not by reinterpreting it, which TVM does to a literal 0 only to make a pointer."""
    if isinstance(integer, Var | TensorLoad | BitwiseXor):
        return integer
    dtype, _, lanes = _dtype(integer).partition("x")
    zero = tirx.const(0, dtype)
    return BitwiseXor(integer, tirx.Broadcast(zero, int(lanes)) if lanes else zero)


def _dtype(value: Expr) -> str:
    return str(value.ty.dtype)
