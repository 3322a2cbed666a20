"""Quotients that are rounded, and remainders, as PyTorch computes them."""

from tvm import te, tirx
from tvm.ir import Expr
from tvm.tirx import Select

from topi_ext.language.expressions import let
from topi_ext.language.faults import first_fault
from topi_ext.language.sizes import as_index, shape_of, unravel, volume
from topi_ext.language.stage import stage
from topi_ext.scalars.arithmetic import is_float, is_signed, libm, like, negative, not_equal


def checked_divisor(divisor: te.Tensor) -> te.Tensor:
    """Integers to divide by. A zero among them is a fault, and then all are ones."""
    shape = shape_of(divisor)

    def is_zero(position: Expr) -> Expr:
        return _is(divisor(*unravel(position, shape)), 0)

    message = "integer division by zero, at element {position} of the divisor"
    status = first_fault(volume(shape), is_zero, lambda _: as_index(0), message)

    def element(*at: Expr) -> Expr:
        return Select(status(0) < 0, divisor(*at), like(1, divisor(*at)))

    return stage(shape, element, "divisor")


def trunc_divide(a: Expr, b: Expr) -> Expr:
    if is_float(a):
        return tirx.trunc(tirx.Div(a, b))
    quotient = tirx.Div(a, _harmless(b))
    return Select(_is(b, -1), negative(a), quotient) if is_signed(a) else quotient


def fmod(a: Expr, b: Expr) -> Expr:
    """The remainder with the sign of `a`."""
    return libm("fmod", a, b) if is_float(a) else tirx.Mod(a, _harmless(b))


def remainder(a: Expr, b: Expr) -> Expr:
    """The remainder with the sign of `b`."""
    return let([fmod(a, b)], lambda rest: Select(_overshoots(rest, b), tirx.Add(rest, b), rest))


def floor_divide(a: Expr, b: Expr) -> Expr:
    """For floats this is not floor(a / b), whose quotient may round up to a whole number."""

    def stepped_down(quotient: Expr, rest: Expr) -> Expr:
        return tirx.Sub(quotient, Select(_overshoots(rest, b), like(1, a), like(0, a)))

    def whole(near: Expr, plain: Expr) -> Expr:
        below = tirx.floor(near)
        nearest = Select(near - below > like(0.5, a), below + like(1, a), below)
        signed = Select(_is(near, 0), libm("copysign", like(0, a), plain), nearest)
        return Select(_is(b, 0), plain, signed)

    if not is_float(a):
        return let([trunc_divide(a, b), fmod(a, b)], stepped_down)
    near = let([fmod(a, b)], lambda rest: stepped_down(tirx.Div(tirx.Sub(a, rest), b), rest))
    return let([near, tirx.Div(a, b)], whole)


def _is(x: Expr, value: int) -> Expr:
    return tirx.EQ(x, like(value, x))


def _harmless(b: Expr) -> Expr:
    """1 in place of the divisors on which a CPU traps: 0, and -1 under the least integer."""
    traps = tirx.Or(_is(b, 0), _is(b, -1)) if is_signed(b) else _is(b, 0)
    return Select(traps, like(1, b), b)


def _overshoots(rest: Expr, b: Expr) -> Expr:
    """Whether a quotient that was rounded towards zero, leaving `rest`, was rounded up."""
    zero = like(0, b)
    return tirx.And(not_equal(rest, zero), not_equal(tirx.LT(rest, zero), tirx.LT(b, zero)))
