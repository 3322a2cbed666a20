"""Arithmetic on sizes, which are Python integers where static and int64 expressions elsewhere."""

import math
import operator
import re
from collections.abc import Iterable, Sequence
from typing import TypeAlias

import tvm
import tvm_ffi
from tvm import te, tirx
from tvm.ir import Expr

Size: TypeAlias = int | Expr
Shape = Sequence[Size]
Ints = int | Sequence[int]


def as_index(value: Size) -> Expr:
    """`value` as an int64 expression: int32 would wrap past 2^31 elements."""
    if isinstance(value, int):
        return tirx.IntImm("int64", value)
    return value.astype("int64")


def simplified(value: Size) -> Size:
    if not isinstance(value, int | tirx.IntImm):
        value = tvm.sym.Analyzer().simplify(as_index(value))
    return int(value) if isinstance(value, tirx.IntImm) else value


def shape_of(tensor: te.Tensor) -> list[Size]:
    return [simplified(size) for size in tensor.shape]


def shape_text(shape: Iterable[Size]) -> str:
    return plain_text(f"({', '.join(map(str, shape))})")


def plain_text(message: str) -> str:
    """TVM would print 3 as T.int64(3), and int(x) as T.Cast("int64", x)."""
    message = re.sub(r"T\.int\d+\((-?\d+)\)", r"\1", message)
    message = re.sub(r"T\.float64\(([-+.e\d]+)\)", lambda match: repr(float(match[1])), message)
    return re.sub(r'T\.Cast\("(int|float)64", ', r"\1(", message).replace("T.floor(", "floor(")


def volume(shape: Iterable[Size]) -> Size:
    return simplified(math.prod(shape))


def same(a: Size, b: Size) -> bool:
    """Whether the two are one number or one formula. `==` would build an expression."""
    return bool(tvm_ffi.structural_equal(as_index(a), as_index(b)))


def is_one(size: Size) -> bool:
    return isinstance(size, int) and size == 1


def ceil_div(size: Size, step: Size) -> Size:
    return (size + (step - 1)) // step


def least(a: Size, b: Size) -> Size:
    return (
        min(a, b) if isinstance(a, int) and isinstance(b, int) else te.min(*map(as_index, (a, b)))
    )


def greatest(a: Size, b: Size) -> Size:
    return (
        max(a, b) if isinstance(a, int) and isinstance(b, int) else te.max(*map(as_index, (a, b)))
    )


def ravel(index: Shape, shape: Shape) -> Expr:
    """The row-major position of `index`. Undoes `unravel` exactly, even for symbolic sizes."""
    position = as_index(0)
    for at, size in zip(index, shape, strict=True):
        if _are_quotient_and_remainder(position, at, size):
            position = position.a
        else:
            position = position * as_index(size) + as_index(at)
    return position


def _are_quotient_and_remainder(high: Expr, low: Expr, divisor: Size) -> bool:
    is_division = isinstance(high, tirx.Div) and isinstance(low, tirx.Mod)
    return is_division and same(high.a, low.a) and same(high.b, divisor) and same(low.b, divisor)


def unravel(position: Size, shape: Shape) -> list[Expr]:
    """The index at a row-major position. `//` and `%` would add tests of the sign."""
    position = as_index(position)
    index = [as_index(0)] * len(shape)
    varying = [axis for axis, size in enumerate(shape) if not is_one(size)]
    for axis in reversed(varying[1:]):
        size = as_index(shape[axis] or 1 if isinstance(shape[axis], int) else shape[axis])
        index[axis] = tirx.truncmod(position, size)
        position = tirx.truncdiv(position, size)
    if varying:
        index[varying[0]] = position
    return index


def static(size: Size, what: str) -> int:
    if not isinstance(size, int):
        raise ValueError(f"{what} must be static, but it is {size}")
    return size


def per_axis(value: Ints, axes: int, what: str, minimum: int) -> tuple[int, ...]:
    """An option such as `stride`, given once or for each axis, as one integer an axis."""
    try:
        given = [operator.index(v) for v in (value if isinstance(value, Iterable) else [value])]
    except TypeError:
        raise TypeError(f"{what} must be an integer or {axes} integers, not {value!r}") from None
    if len(given) not in (1, axes):
        raise ValueError(f"{what} must be an integer or {axes} integers, not {value!r}")
    if min(given) < minimum:
        raise ValueError(f"{what} must be at least {minimum}, but it is {value!r}")
    return tuple(given * (axes // len(given)))
