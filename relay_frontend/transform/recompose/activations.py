"""GELU, SiLU, hard swish and softmax."""

import math

from relay_frontend.graph.ir import Value
from relay_frontend.op import normalization
from relay_frontend.transform.recompose.matching import (
    NO_PAIR,
    NO_REDUCTION,
    Match,
    Term,
    is_about,
)

_CUBIC_SHARE = 0.044715  # in GELU's approximation
_GATES = {"sigmoid": "silu", "hardsigmoid": "hardswish"}


def gated(match: Match, result: Value) -> Value | None:
    """`x` times a function of `x`, with the factors in any order."""
    number, factors = match.factors(result)
    for x, gate in (factors, factors[::-1]) if len(factors) == 2 else ():
        is_gate = isinstance(x, Value) and isinstance(gate, Value) and match.is_private(gate)
        if is_gate and (function := _gated_by(match, x, gate, number)):
            return match.apply(function, x)
    return None


def _gated_by(match: Match, x: Value, gate: Value, number: float) -> str | None:
    for name, whole in _GATES.items():
        if number == 1 and match.argument(gate, name) is x:
            return whole
    curve, offset = match.plus_number(gate)
    if number != 0.5 or offset != 1:
        return None
    if inner := match.argument(curve, "erf"):
        slope, factors = match.factors(inner)
        return "gelu" if factors == [x] and is_about(slope, math.sqrt(0.5)) else None
    if inner := match.argument(curve, "tanh"):
        slope, factors = match.factors(inner)
        is_cubic = len(factors) == 1 and _is_with_cube(match, factors[0], x)
        return "gelu_tanh" if is_cubic and is_about(slope, math.sqrt(2 / math.pi)) else None
    return None


def _is_with_cube(match: Match, value: Term, x: Value) -> bool:
    cubes = (match.factors(other) for own, other in match.either_way(value, "add") if own is x)
    return any(is_about(share, _CUBIC_SHARE) and factors == [x] * 3 for share, factors in cubes)


def softmax(match: Match, result: Value) -> Value | None:
    """Only with the peak subtracted, since without that it overflows where ours does not."""
    above, below = match.operands(result, "div") or match.operands(result, "sub") or NO_PAIR
    is_log = match.operands(result, "sub") is not None
    total = match.argument(below, "log") if is_log else below
    powers, axes = match.reduced(total, "sum") or NO_REDUCTION
    shifted = match.argument(powers, "exp")
    x, peak = match.operands(shifted, "sub") or NO_PAIR
    if len(axes) != 1 or match.reduced(peak, "max") != (x, axes):
        return None
    if above is not (shifted if is_log else powers):
        return None
    if not match.are_private(below, total, powers, shifted, peak):
        return None
    return match.emit(normalization.softmax, x, axis=axes[0], log=is_log)
