"""Arithmetic over symbolic sizes, written in Python's syntax and read without `eval`."""

import ast
import functools
import math
import operator
from collections.abc import Callable, Mapping
from typing import Any

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Not: operator.not_,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "min": min,
    "max": max,
    "floor": math.floor,
    "ceil": math.ceil,
    "trunc": math.trunc,
}


def evaluate(expression: str, sizes: Mapping[str, int]) -> float:
    """The value of `expression`, with each symbol given its value in `sizes`."""

    def value_of(node: ast.expr) -> Any:
        match node:
            case ast.Constant(value=int() | float() as number):
                return number
            case ast.Name(id=name) if name in sizes:
                return sizes[name]
            case ast.UnaryOp(op=op, operand=operand) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](value_of(operand))
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](value_of(left), value_of(right))
            case ast.BoolOp(op=connective, values=terms):
                return (all if isinstance(connective, ast.And) else any)(map(value_of, terms))
            case ast.Compare(ops=ops) if all(type(op) in _OPERATORS for op in ops):
                sides = [value_of(side) for side in (node.left, *node.comparators)]
                return all(_OPERATORS[type(op)](a, b) for op, a, b in zip(ops, sides, sides[1:]))
            case ast.Call(func=ast.Name(id=name), args=args, keywords=[]) if name in _FUNCTIONS:
                return _FUNCTIONS[name](*map(value_of, args))
        raise ValueError(f"cannot evaluate {ast.unparse(node)!r} in {expression!r}")

    return value_of(_parse(expression))


@functools.lru_cache(maxsize=1024)
def names_in(expression: str) -> frozenset[str]:
    nodes = ast.walk(_parse(expression))
    return frozenset(node.id for node in nodes if isinstance(node, ast.Name)).difference(_FUNCTIONS)


@functools.lru_cache(maxsize=1024)
def _parse(expression: str) -> ast.expr:
    try:
        return ast.parse(expression, mode="eval").body
    except (SyntaxError, UnicodeError) as error:
        cause = getattr(error, "msg", "it is not valid text")
        raise ValueError(f"{expression!r} is not an expression: {cause}") from None
