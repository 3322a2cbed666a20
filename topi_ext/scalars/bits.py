"""Functions of the bits of integers, defined for every operand as they are in PyTorch."""

from collections.abc import Callable

import numpy as np
from tvm import te, tirx
from tvm.ir import Expr
from tvm.tirx import Cast, Select

from topi_ext.language.dtypes import is_float_type
from topi_ext.language.expressions import dtype_of, let
from topi_ext.language.stage import Role, stage
from topi_ext.scalars.arithmetic import compare, constant, is_nan, is_signed, like, mul


def shift_left(a: Expr, count: Expr) -> Expr:
    """By the width or more, or by a negative count, every bit is shifted out."""
    fits = _is_below(count, _width(a))
    zero = like(0, a)
    wide = "uint64" if _width(a) == 64 else "uint32"
    shifted = Cast(wide, a) << Cast(wide, Select(fits, count, zero))
    return Select(fits, Cast(dtype_of(a), shifted), zero)


def shift_right(a: Expr, count: Expr) -> Expr:
    most = _width(a) - is_signed(a)
    wide = "int64" if _width(a) == 64 else "int32"
    count = Select(_is_below(count, most), count, like(most, a))
    return Cast(dtype_of(a), Cast(wide, a) >> Cast(wide, count))


def bitwise(
    of_integers: Callable[[Expr, Expr], Expr], of_booleans: Callable[[Expr, Expr], Expr]
) -> Callable[[Expr, Expr], Expr]:
    return lambda a, b: of_booleans(a, b) if dtype_of(a) == "bool" else of_integers(a, b)


def invert(x: Expr) -> Expr:
    return tirx.Not(x) if dtype_of(x) == "bool" else x ^ like(-1, x)


def sign_bit(x: Expr) -> Expr:
    if is_float_type(dtype_of(x)):
        x = tirx.reinterpret(f"int{_width(x)}", x)
    return compare(tirx.LT, x, like(0, x))


def to_tf32(x: Expr) -> Expr:
    """The nearest float32 whose last 13 bits are 0; a tie goes away from zero, as on a GPU."""

    def of(x: Expr) -> Expr:
        word = tirx.reinterpret("uint32", x) + tirx.const(1 << 12, "uint32")
        rounded = tirx.reinterpret("float32", word & tirx.const(2**32 - 2**13, "uint32"))
        return Select(is_nan(x), like(np.nan, x), rounded)

    return let([x], of)


def integer_power(base: te.Tensor, exponent: te.Tensor) -> te.Tensor:
    """By repeated squaring, wrapping around. To a negative power only 1 and -1 are not 0."""
    one = constant(1, dtype_of(base))

    def with_bit(bit: int, higher: te.Tensor) -> te.Tensor:
        """A stage a bit: stock TVM would expand a chain of names, in exponential time."""

        def element(*at: Expr) -> Expr:
            n = exponent(*at)
            power = higher(*at)
            factor = Select(tirx.EQ(shift_right(n, like(bit, n)) & one, one), base(*at), one)
            return mul(mul(power, power), factor)

        return stage(base.shape, element, "power")

    power = stage(base.shape, lambda *_: one, "one")
    for bit in reversed(range(_width(one) - is_signed(one))):
        power = with_bit(bit, power)

    def result(*at: Expr) -> Expr:
        a = base(*at)
        n = exponent(*at)
        is_unit = tirx.Or(tirx.EQ(a, one), tirx.EQ(a, like(-1, a)))
        vanishes = tirx.And(sign_bit(n), tirx.Not(is_unit))
        return Select(vanishes, like(0, a), power(*at))

    return stage(base.shape, result, "integer_power", Role.TABLE)


def _width(x: Expr) -> int:
    return 8 * np.dtype(dtype_of(x)).itemsize


def _is_below(count: Expr, limit: int) -> Expr:
    return tirx.And(tirx.GE(count, like(0, count)), tirx.LT(count, like(limit, count)))
