"""Activations of single elements. They call no function of libm's that would stop a vector loop."""

import math

from tvm import tirx
from tvm.ir import Expr
from tvm.tirx import Select

from topi_ext.language.expressions import dtype_of, let
from topi_ext.scalars.arithmetic import at_most, clamp, like
from topi_ext.scalars.exponential import erf, exp, polynomial, quick_exp, tanh

_MISH_IS_LINEAR = 20  # from here on, even in float64
# The normal distribution's share below x is, within 1e-7, the sigmoid of x times this in x^2.
_NORMAL = (
    *(-5.40686028e-11, 6.46812688e-9, -3.20470345e-7, 8.37391722e-6),
    *(-1.11988387e-4, -6.44209069e-5, 0.0726682433, 1.59576843),
)
_LARGEST_SQUARE = 30.25  # up to which that polynomial was fitted


def leaky_relu(x: Expr, slope: Expr) -> Expr:
    return Select(tirx.GT(x, like(0, x)), x, tirx.Mul(x, slope))


def sigmoid(x: Expr) -> Expr:
    return like(1, x) / (like(1, x) + quick_exp(x, sign=-1))


def silu(x: Expr) -> Expr:
    return x / (like(1, x) + quick_exp(x, sign=-1))


def hardsigmoid(x: Expr) -> Expr:
    return clamp(x + like(3, x), like(0, x), like(6, x)) * like(1 / 6, x)


def gelu(x: Expr) -> Expr:
    """In float32 as a sigmoid, since 1 + erf leaves few digits of a negative input's result."""
    if dtype_of(x) != "float32":
        return x * like(0.5, x) * (like(1, x) + erf(x * like(math.sqrt(0.5), x)))
    square = let([x * x], lambda s: Select(s > _LARGEST_SQUARE, _LARGEST_SQUARE, s))
    falling = let([square], lambda s: polynomial([-term for term in _NORMAL], s))
    return x / (quick_exp(x * falling) + 1.0)


def gelu_tanh(x: Expr) -> Expr:
    inner = like(math.sqrt(2 / math.pi), x) * (x + like(0.044715, x) * x * x * x)
    return x * sigmoid(inner + inner)


def elu(x: Expr, alpha: Expr, scale: Expr, input_scale: Expr) -> Expr:
    # exp(y) - 1 is 2t / (1 - t) for t = tanh(y / 2), which keeps the digits of a small y.
    y = tirx.Mul(x, input_scale)
    small = let([tanh(y * like(0.5, x))], lambda t: (t + t) / (like(1, x) - t))
    is_growing = not isinstance(input_scale, tirx.FloatImm) or input_scale.value < 0
    below = Select(y > like(1, x), exp(y) - like(1, x), small) if is_growing else small
    return tirx.Mul(Select(tirx.GT(x, like(0, x)), x, tirx.Mul(below, alpha)), scale)


def softplus(x: Expr, beta: Expr, threshold: Expr) -> Expr:
    def of(y: Expr) -> Expr:
        return Select(tirx.GT(y, threshold), x, tirx.Div(_log1p(exp(y)), beta))

    return let([tirx.Mul(x, beta)], of)


def log_sigmoid(x: Expr) -> Expr:
    return at_most(x, like(0, x)) - _log1p(exp(-tirx.abs(x)))


def mish(x: Expr) -> Expr:
    """tanh(softplus(x)) is n / (n + 2), for n = e^x (e^x + 2)."""
    n = let([exp(at_most(x, like(_MISH_IS_LINEAR, x)))], lambda e: e * (e + like(2, x)))
    return let([n], lambda n: x * (n / (n + like(2, x))))


def _log1p(y: Expr) -> Expr:
    """For y >= 0. The quotient puts back what rounding 1 + y took away."""
    one = like(1, y)

    def of(y: Expr, total: Expr) -> Expr:
        lost = Select(y < one, tirx.Div(tirx.Sub(y, tirx.Sub(total, one)), total), like(0, y))
        return tirx.log(total) + lost

    return let([y], lambda y: let([y + one], lambda total: of(y, total)))
