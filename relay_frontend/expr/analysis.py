"""What can be asked of an expression."""

import tvm
from tvm import relax

from relay_frontend.expr.tree import post_order

__all__ = ["free_vars"]


def free_vars(expr: relax.Expr) -> list[relax.Var]:
    """The variables that it reads, in the order of their first use."""
    if not isinstance(expr, relax.Expr):
        raise TypeError(f"free_vars takes an expression, not a {type(expr).__name__}")
    found: list[relax.Var] = []
    for node in post_order(expr):
        if isinstance(node, relax.SeqExpr | relax.Function):
            found += relax.analysis.free_vars(node)
        elif isinstance(node, relax.Var):
            found.append(node)
    return [var for var in dict.fromkeys(found) if not isinstance(var.ty, tvm.ir.PrimType)]


def InferType() -> tvm.transform.Pass:
    """A pass that leaves a module as it is: each expression got its type when it was made."""
    return tvm.transform.Sequential([], name="InferType")
