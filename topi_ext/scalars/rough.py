"""Activations in half the arithmetic, for after a layer that has already rounded far more.

Each is within 1.1e-4 of its input's size, or for the sigmoid of its own result.
"""

import math

from tvm import tirx
from tvm.ir import Expr
from tvm.tirx import Select

from topi_ext.language.expressions import let
from topi_ext.scalars.exponential import polynomial

# Adding it rounds a float, and leaves that integer plus a float's exponent bias in the low bits.
_ROUNDER = 1.5 * 2**23 + 127
_POWER_OF_TWO = (0.05500896, 0.24221137, 0.69328297, 1.0)  # from -1/2 to 1/2
_ALL_ZERO, _ALL_ONE = -88.7, 40.0  # the first gives 2^128, whose bits are those of infinity
# The normal distribution's share below x is the sigmoid of x times this polynomial in x^2.
_NORMAL = (-6.8234856e-4, 0.073851086, 1.5952552)
_LARGEST_SQUARE = 49.0  # beyond it that polynomial would fall


def sigmoid(x: Expr) -> Expr:
    return tirx.const(1, "float32") / _inverse_sigmoid(x)


def silu(x: Expr) -> Expr:
    return x / _inverse_sigmoid(x)


def gelu(x: Expr) -> Expr:
    square = let([x * x], lambda s: Select(s > _LARGEST_SQUARE, _LARGEST_SQUARE, s))
    return x / _inverse_sigmoid(x * let([square], lambda s: polynomial(_NORMAL, s)))


def _inverse_sigmoid(x: Expr) -> Expr:
    """1 + exp(-x)."""

    def from_rounded(x: Expr, rounded: Expr) -> Expr:
        rest = x * -math.log2(math.e) + tirx.Sub(tirx.const(_ROUNDER, "float32"), rounded)
        whole = tirx.reinterpret("float32", tirx.reinterpret("uint32", rounded) << 23)
        return let([rest], lambda r: polynomial(_POWER_OF_TWO, r)) * whole + 1.0

    def of(x: Expr) -> Expr:
        return let([x * -math.log2(math.e) + _ROUNDER], lambda rounded: from_rounded(x, rounded))

    above = let([x], lambda x: Select(x < _ALL_ZERO, _ALL_ZERO, x))
    return let([let([above], lambda x: Select(x > _ALL_ONE, _ALL_ONE, x))], of)
