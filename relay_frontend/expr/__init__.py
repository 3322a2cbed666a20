"""Graphs by hand, under Relay's names.

An expression is Relax itself: calls of our operators, nested, each with its type. `Function` gives
every call a variable.
"""

from relay_frontend.expr import analysis
from relay_frontend.expr.function import Function
from relay_frontend.expr.values import (
    Constant,
    Expr,
    Tuple,
    TupleGetItem,
    TupleWrapper,
    Var,
    const,
    var,
)

__all__ = [
    "Constant",
    "Expr",
    "Function",
    "Tuple",
    "TupleGetItem",
    "TupleWrapper",
    "Var",
    "analysis",
    "const",
    "var",
]
