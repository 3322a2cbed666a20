"""ONNX's arithmetic on single known elements, some of which are formulas of sizes."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from tvm import tirx
from tvm.ir import Call, Expr, Var

from relay_frontend.importing.builder import Builder
from relay_frontend.onnx.context import Declined
from schedules.kernel.code import nodes_in, substituted
from topi_ext.language.dtypes import is_float_type
from topi_ext.language.expressions import dtype_of
from topi_ext.language.sizes import Size, as_index

_MOST_TERMS = 4096  # a formula can double with each node, so a longer one is left to a kernel
_SHORT = 8  # terms
_LONGEST_STRIDE = 128
_PARTS = ("a", "b", "value", "condition", "true_value", "false_value")
_LARGEST_EXACT_TERM = 256  # of a fraction whose product with an image's side float32 holds exactly


def _divide(a: Expr, b: Expr) -> Expr:
    if is_float_type(dtype_of(a)):
        return tirx.Div(a, b)
    if isinstance(b, tirx.IntImm) and b.value == 0:
        raise ValueError("it divides an integer by 0")
    if not isinstance(b, tirx.IntImm):
        return tirx.truncdiv(a, tirx.Select(b.equal(0), b + 1, b))  # an empty tensor must not trap
    return tirx.Select(a >= 0, a // b, -(-a // b)) if b.value > 0 else -_divide(a, -b)


def _remainder(a: Expr, b: Expr) -> Expr:
    if is_float_type(dtype_of(b)) or (isinstance(b, tirx.IntImm) and b.value == 0):
        raise Declined
    return a % (b if isinstance(b, tirx.IntImm) else tirx.Select(b.equal(0), b + 1, b))


def _equal(a: Expr, b: Expr) -> Expr:
    """TVM's code for LLVM would compare truth values as floats."""
    return tirx.EQ(*(x.astype("int64") if dtype_of(x) == "bool" else x for x in (a, b)))


FUNCTIONS: dict[str, Callable[..., Expr]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": _divide,
    "Mod": _remainder,
    "Neg": operator.neg,
    "Abs": lambda a: tirx.max(a, -a),
    "Min": tirx.min,
    "Max": tirx.max,
    "Floor": tirx.floor,
    "Ceil": tirx.ceil,
    "Sqrt": tirx.sqrt,
    "Equal": _equal,
    "Less": tirx.LT,
    "LessOrEqual": tirx.LE,
    "Greater": tirx.GT,
    "GreaterOrEqual": tirx.GE,
    "Not": tirx.Not,
    "And": tirx.And,
    "Or": tirx.Or,
    "Where": tirx.Select,
}


def computed(builder: Builder, name: str, dtypes: list[str], *items: Any) -> Any:
    """One of `FUNCTIONS`. A constant result is a Python number."""
    if sum(_terms(item, _MOST_TERMS) for item in items) > _MOST_TERMS:
        raise Declined
    return _plain(builder, FUNCTIONS[name](*map(_expression, items, dtypes)))


def converted(builder: Builder, item: Any, dtype: str, to: str) -> Any:
    if not isinstance(item, Expr):
        with np.errstate(all="ignore"):
            return np.array(item, dtype).astype(to).item()
    value = item
    if to == dtype:
        return value
    if is_float_type(to) and dtype_of(value) == "int64":
        value = _shortened(builder, value)
    if to == "bool":
        return _plain(builder, tirx.NE(value, _expression(0, dtype)))
    if (
        is_float_type(dtype)
        and not is_float_type(to)
        and (whole := _whole(builder, value)) is not None
    ):
        value = _expression(whole, "int64")
    return _plain(builder, value.astype(_formula_type(to)))


def scaled(builder: Builder, size: Size, scale: Any) -> Size:
    """`size * scale` in float32, cut to a whole number."""
    real = converted(builder, size, "int64", "float32")
    product = computed(builder, "Mul", ["float32"] * 2, real, scale)
    return converted(builder, product, "float32", "int64")


def _shortened(builder: Builder, size: Expr) -> Expr:
    """As `(n + c) // d`, if it is that. Else its formula triples with each layer that pads."""
    names = set(nodes_in(size, Var))
    if len(names) != 1 or _terms(size, _SHORT) <= _SHORT:
        return size
    (name,) = names
    if not builder.same(builder.minimum(name, 0), 0):  # the proof covers no negative one
        return size

    def at(value: Size) -> Size:
        return builder.simplify(substituted(size, {name: as_index(value)}))

    first, far = at(0), at(_LONGEST_STRIDE)
    if not (isinstance(first, int) and isinstance(far, int) and 0 < far - first <= _LONGEST_STRIDE):
        return size
    stride = _LONGEST_STRIDE // (far - first)
    offset = sum(map(at, range(stride)))  # Hermite's identity
    guess = (name + offset) // stride
    # The simplifier can prove it once the remainder is a number.
    cases = ({name: name * stride + left} for left in range(stride))
    is_equal = all(builder.same(substituted(size - guess, case), 0) for case in cases)
    return builder.simplify(guess) if is_equal else size


def _terms(item: Any, most: int) -> int:
    """Of the formula written out, as the simplifier walks it. The count stops past `most`."""
    count, pending = 0, [item]
    while pending and count <= most:
        count += 1
        if isinstance(part := pending.pop(), Expr):
            pending.extend(getattr(part, "args", ()))
            pending += (getattr(part, name) for name in _PARTS if hasattr(type(part), name))
    return count


def _formula_type(dtype: str) -> str:
    """A size fits 32 bits, and a cast there and back would hide that it equals another."""
    return "int64" if dtype == "int32" else dtype


def _expression(item: Any, dtype: str) -> Expr:
    return item if isinstance(item, Expr) else tirx.const(item, _formula_type(dtype))


def _plain(builder: Builder, value: Expr) -> Any:
    """TVM's simplifier would reorder a float's arithmetic, which changes how it rounds."""
    if is_float_type(dtype_of(value)):
        return value.value if isinstance(value, tirx.FloatImm) else value
    return builder.simplify(value)


def _whole(builder: Builder, value: Expr) -> Size | None:
    """The float cut to an integer, by integers' arithmetic, so that it can be proved equal."""
    if found := _fraction(value, may_round=True):
        above, below = found
        return builder.simplify(_divide(above, tirx.const(below, "int64")))
    return None


def _name_of(call: Call) -> str:
    """TVM has `tirx.floor`, but `prim.ceil`."""
    return str(call.op.name).rpartition(".")[2]


def _fraction(value: Expr, may_round: bool = False) -> tuple[Expr, int] | None:
    """A formula over a whole number. Only a last division may round, which crosses no integer."""
    if isinstance(value, tirx.Cast):
        is_real = is_float_type(dtype_of(value.value))
        return _fraction(value.value, may_round) if is_real else (value.value.astype("int64"), 1)
    if isinstance(value, Call) and _name_of(value) in ("floor", "ceil"):
        if not (inner := _fraction(value.args[0], may_round=True)):
            return None
        above, below = inner
        return (above + (below - 1) * (_name_of(value) == "ceil")) // below, 1
    if isinstance(value, tirx.FloatImm):
        is_small = abs(value.value) < 2**24 and (value.value * _LARGEST_EXACT_TERM).is_integer()
        above, below = value.value.as_integer_ratio() if is_small else (0, 0)
        return (tirx.const(above, "int64"), below) if is_small else None
    if not isinstance(value, tirx.Add | tirx.Sub | tirx.Mul | tirx.Div | tirx.Min | tirx.Max):
        return None
    left, right = _fraction(value.a), _fraction(value.b)
    if not (left and right):
        return None
    (a, p), (b, q) = left, right
    if isinstance(value, tirx.Div):
        divisor = b.value if isinstance(b, tirx.IntImm) else 0
        is_exact = divisor > 0 and (may_round or divisor.bit_count() == 1)
        return (a * q, p * divisor) if is_exact else None
    if isinstance(value, tirx.Mul):
        is_short = all(
            abs(x.value) <= _LARGEST_EXACT_TERM for x in (a, b) if isinstance(x, tirx.IntImm)
        )
        return (a * b, p * q) if is_short or p * q == 1 else None
    if isinstance(value, tirx.Min | tirx.Max):
        return type(value)(a * q, b * p), p * q
    return (a * q + b * p if isinstance(value, tirx.Add) else a * q - b * p), p * q
