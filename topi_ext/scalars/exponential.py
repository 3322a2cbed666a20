"""`exp`, `tanh` and `erf` in float32, as arithmetic that vectorises, within 3, 3 and 6 ulp.

TVM's own `tanh` subtracts two exponentials, which leaves nothing of a small input.
"""

import functools
import math
from collections.abc import Callable, Sequence

from tvm import tirx
from tvm.ir import Expr
from tvm.tirx import Select

from topi_ext.language.expressions import dtype_of, let

# Adding this to a small float rounds it to an integer, which is then in the sum's low bits.
_ROUNDER = 1.5 * 2**23
_ROUNDER_BITS = 0x4B400000
# The first has so few bits that its multiples are exact.
_LN2_HIGH = 355 / 512
_LN2_LOW = math.log(2) - _LN2_HIGH
_ALL_ZERO, _ALL_INFINITE = -104.0, 89.0  # where exp stops changing in float32
_ALL_ONE = 10.0  # and where tanh does
_LEAST_POWER = -87.3  # half of its exp is nearest to 2^-127, whose bits come out as those of 0
# (exp(r) - 1) / r, from the highest power down: Taylor's, and the best of five terms.
_SERIES = tuple(1 / math.factorial(power) for power in range(7, 0, -1))
_SHORT_SERIES = (8.29032004e-3, 0.041897998, 0.166676366, 0.49999149, 0.999999707)
# erf(x) / x as a ratio of polynomials in x^2, with the least relative error up to `_ERF_IS_ONE`.
_ERF_ABOVE = (2.05005995e-6, 2.84883543e-4, 3.76569433e-3, 0.0527489558, 0.190408394, 1.12837911)
_ERF_BELOW = (3.80914753e-5, 1.16255262e-3, 0.0149693713, 0.114109889, 0.502077758, 1.0)
_ERF_IS_ONE = 3.92


def exp(x: Expr) -> Expr:
    if dtype_of(x) != "float32":
        return tirx.exp(x)

    def scaled(n: Expr, rest: Expr) -> Expr:
        """In two steps, since 2^n itself may not be a normal number."""
        return (rest + 1.0) * _two_to(n >> 1) * _two_to(n - (n >> 1))

    def of(x: Expr) -> Expr:
        is_zero = x < _ALL_ZERO  # kept from underflowing, which some CPUs do very slowly
        tame = Select(is_zero, 0.0, Select(x > _ALL_INFINITE, _ALL_INFINITE, x))
        return Select(is_zero, 0.0, _split(tame, scaled))

    return let([x], of)


def quick_exp(x: Expr, sign: int = 1) -> Expr:
    """`exp(sign * x)`, but 0 below 2e-38: for a term that is added to 1 or more."""
    if dtype_of(x) != "float32":
        return tirx.exp(x if sign > 0 else -x)
    lowest, highest = sorted((sign * _LEAST_POWER, sign * _ALL_INFINITE))
    terms = [2 * term * sign**power for power, term in enumerate(reversed(_SHORT_SERIES), 1)]
    # It leaves the exponent of half of 2^n in the low bits: the largest results have an n of 128.
    rounder = _ROUNDER + 126

    def from_rounded(x: Expr, rounded: Expr) -> Expr:
        half = tirx.reinterpret("float32", tirx.reinterpret("uint32", rounded) << 23)
        rest = _remainder(x, tirx.Sub(rounded, tirx.const(rounder, "float32")), sign)
        return let([rest], lambda r: polynomial([*reversed(terms), 2.0], r)) * half

    def of(x: Expr) -> Expr:
        return let([x * (sign * math.log2(math.e)) + rounder], lambda r: from_rounded(x, r))

    above = let([x], lambda x: Select(x < lowest, lowest, x))
    return let([let([above], lambda x: Select(x > highest, highest, x))], of)


def tanh(x: Expr) -> Expr:
    if dtype_of(x) != "float32":
        return tirx.call_pure_extern(dtype_of(x), "tanh", x)

    def ratio(n: Expr, rest: Expr) -> Expr:
        grown = let([_two_to(n)], lambda power: power * rest + (power - 1.0))  # exp(2|x|) - 1
        return let([grown], lambda grown: grown / (grown + 2.0))

    def of(x: Expr) -> Expr:
        size = Select(tirx.abs(x) > _ALL_ONE, _ALL_ONE, tirx.abs(x))
        return _split(size * 2.0, ratio) * Select(x < 0.0, -1.0, 1.0)

    return let([x], of)


def erf(x: Expr) -> Expr:
    if dtype_of(x) != "float32":
        return tirx.erf(x)

    def ratio(x: Expr, square: Expr) -> Expr:
        def bounded(value: Expr) -> Expr:  # rounding must not make `1 - erf(x)` negative
            sign = Select(x < 0.0, -1.0, 1.0)
            return Select(square > _ERF_IS_ONE**2, sign, Select(tirx.abs(value) > 1.0, sign, value))

        return let([x * polynomial(_ERF_ABOVE, square) / polynomial(_ERF_BELOW, square)], bounded)

    return let([x], lambda x: let([x * x], lambda square: ratio(x, square)))


def _split(x: Expr, formula: Callable[[Expr, Expr], Expr]) -> Expr:
    """`formula(n, rest)`, where exp(x) = 2^n * (1 + rest) and n is an int32."""

    def series(r: Expr) -> Expr:
        return polynomial(_SERIES, r) * r

    def from_rounded(x: Expr, rounded: Expr) -> Expr:
        n = tirx.reinterpret("int32", rounded) - _ROUNDER_BITS
        whole = tirx.Sub(rounded, tirx.const(_ROUNDER, "float32"))
        return let([n, let([_remainder(x, whole)], series)], formula)

    return let([x], lambda x: let([x * math.log2(math.e) + _ROUNDER], lambda r: from_rounded(x, r)))


def _remainder(x: Expr, n: Expr, sign: int = 1) -> Expr:
    """x - sign * n * ln 2."""
    return n * (-sign * _LN2_LOW) + (n * (-sign * _LN2_HIGH) + x)


def polynomial(coefficients: Sequence[float], x: Expr) -> Expr:
    return functools.reduce(lambda total, c: total * x + c, coefficients)


def _two_to(n: Expr) -> Expr:
    return tirx.reinterpret("float32", (n + 127) << 23)
