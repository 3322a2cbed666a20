"""Sizes in three forms: PyTorch's expressions, plain sympy, and Python's arithmetic."""

import functools
import math
import operator
from collections.abc import Callable, Mapping
from fractions import Fraction
from typing import Any

import sympy
import torch

from relay_frontend.pytorch.internals import PythonPrinter

_PLAIN: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("FloorDiv", "CleanDiv"), lambda a, b: _floor_divide(a, b)),
    **dict.fromkeys(("Mod", "PythonMod"), lambda a, b: a - b * sympy.floor(a / b)),
    **dict.fromkeys(("IntTrueDiv", "FloatTrueDiv"), operator.truediv),
    **dict.fromkeys(("PowByNatural", "FloatPow"), operator.pow),
    **dict.fromkeys(("ToFloat", "Identity"), lambda a: a),
    # Truncation differs only below zero, where no size is.
    **dict.fromkeys(("FloorToInt", "TruncToInt", "TruncToFloat"), lambda a: _round(sympy.floor, a)),
    "CeilToInt": lambda a: _round(sympy.ceiling, a),
    "RoundToInt": lambda a: _round_half_to_even(a),
    "OpaqueUnaryFn_sqrt": sympy.sqrt,
    "Max": lambda *args: sympy.Max(*args, evaluate=False),  # evaluating them takes seconds
    "Min": lambda *args: sympy.Min(*args, evaluate=False),
    "Mul": lambda *args: _product(*args),
}
_ARITHMETIC: dict[Any, Callable[..., Any]] = {
    sympy.Add: operator.add,
    sympy.Mul: operator.mul,
    sympy.Pow: operator.pow,
    sympy.Mod: operator.mod,
    sympy.Max: torch.sym_max,
    sympy.Min: torch.sym_min,
    sympy.And: operator.and_,
    sympy.Or: operator.or_,
    sympy.Eq: operator.eq,
    sympy.Ne: operator.ne,
    sympy.Lt: operator.lt,
    sympy.Le: operator.le,
    sympy.Gt: operator.gt,
    sympy.Ge: operator.ge,
}
_LARGEST_DENOMINATOR = 1000  # a scale that a person wrote has three decimals at most
_MULTIPLES = range(1, 4096)  # of a scale's denominator: the sizes at which its rounding is tried


def plain(expr: Any, meaning: Mapping[Any, Any]) -> Any:
    """One of PyTorch's expressions in sympy's own functions, and in the symbols of `meaning`."""
    if not expr.args:
        return _exact(expr) if expr.is_Float else meaning.get(expr, expr)
    build = _PLAIN.get(type(expr).__name__, expr.func)
    return build(*(plain(arg, meaning) for arg in expr.args))


def divides_floats(size: Any) -> bool:
    """Whether one of PyTorch's expressions goes on to multiply or divide a rounded quotient."""
    parts = sympy.preorder_traversal(size) if isinstance(size, sympy.Expr) else ()
    return any(
        type(part).__name__ not in ("FloorToInt", "CeilToInt", "TruncToInt", "RoundToInt")
        and any(type(arg).__name__ in ("IntTrueDiv", "FloatTrueDiv") for arg in part.args)
        for part in parts
    )


def evaluate(expr: Any, values: Mapping[Any, Any]) -> Any:
    """A plain formula at `values`, which are integers or PyTorch's symbolic ones."""
    if expr.is_Symbol and expr in values:
        return values[expr]
    if expr.is_Number:
        return int(expr) if expr.is_Integer else float(expr)
    if expr.func is sympy.Piecewise:
        taken = (
            part for part, where in expr.args if where is sympy.true or evaluate(where, values)
        )
        return evaluate(next(taken), values)
    if expr.func in (sympy.floor, sympy.ceiling):
        (inner,) = expr.args
        is_floor = expr.func is sympy.floor
        terms = sympy.Add.make_args(inner)
        if any(factor.is_Float for term in terms for factor in sympy.Mul.make_args(term)):
            return (math.floor if is_floor else math.ceil)(evaluate(inner, values))
        top, bottom = (evaluate(part, values) for part in inner.as_numer_denom())
        return top // bottom if is_floor else (top + bottom - 1) // bottom
    if expr.func not in _ARITHMETIC:
        raise ValueError(
            f"cannot use {expr} in a size; use the inputs' symbols with +, -, *, **, //, %, "
            "floor, ceiling, Min, Max and Piecewise"
        )
    return functools.reduce(_ARITHMETIC[expr.func], (evaluate(x, values) for x in expr.args))


@functools.lru_cache(maxsize=4096)
def as_function(expr: Any, symbols: tuple[sympy.Symbol, ...]) -> Callable[..., Any]:
    """One of PyTorch's expressions as a function of `symbols`, quick enough to try thousands."""
    text = PythonPrinter().doprint(expr).replace("torch.sym_float", "float")
    text = text.replace("torch.sym_max", "max").replace("torch.sym_min", "min")
    names = {"math": math, "torch": torch}
    function = eval(f"lambda {', '.join(map(str, symbols))}: {text}", names)

    def guarded(*values: int) -> Any:
        try:
            return function(*values)
        except (ArithmeticError, ValueError):  # at sizes that the model refuses earlier
            return None

    return guarded


def _exact(number: sympy.Float) -> Any:
    """A scale as a fraction, unless floats round its multiples otherwise: 100 * 0.29 < 29."""
    scale = float(number)
    top, bottom = Fraction(scale).limit_denominator(_LARGEST_DENOMINATOR).as_integer_ratio()
    is_exact = all(scale * (bottom * k) == top * k for k in _MULTIPLES)
    return sympy.Rational(top, bottom) if is_exact else sympy.Float(scale)


def _floor_divide(top: Any, bottom: Any) -> Any:
    offset, rest = top.as_coeff_Add()
    if rest.func is sympy.floor and bottom.is_Integer and bottom > 0 and not rest.has(sympy.Float):
        top = rest.args[0] + offset  # one floor serves a whole chain of strides
    return sympy.floor(top / bottom)


def _product(*factors: Any) -> Any:
    # sympy would spread a float over a sum, which rounds differently.
    return sympy.Mul(*factors, evaluate=not any(factor.is_Float for factor in factors))


def _round(function: Any, value: Any) -> Any:
    return function(value, evaluate=not value.has(sympy.Float))


def _round_half_to_even(value: Any) -> Any:
    half = sympy.Rational(1, 2)
    return sympy.floor(value / 2 + half / 2) + sympy.ceiling(value / 2 + half * 3 / 2) - 1
