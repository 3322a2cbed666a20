"""How an expression walks through memory as one index grows."""

import operator

import tvm
from tvm import tirx
from tvm.ir import Call, Expr, TensorLoad, Var

from schedules.kernel.code import nodes_in
from schedules.kernel.inlining import is_branch

_COMPARISONS = {
    tirx.LT: operator.lt,
    tirx.LE: operator.le,
    tirx.GT: operator.gt,
    tirx.GE: operator.ge,
    tirx.EQ: operator.eq,
    tirx.NE: operator.ne,
}


def dependents(expr: Expr, var: Var) -> list[Var]:
    """`var`, and the names in `expr` whose values follow it."""
    found = [var]
    while more := [
        let.var
        for let in nodes_in(expr, tirx.Let)
        if uses(let.value, found) and not uses(let.var, found)
    ]:
        found += more
    return found


def uses(expr: Expr, names: list[Var]) -> bool:
    return any(var.same_as(name) for var in nodes_in(expr, Var) for name in names)


def strides(expr: Expr, var: Var) -> list[int | None]:
    """How far each load in `expr` moves when `var` grows by one; None if by no fixed number."""
    _, *derived = dependents(expr, var)
    indices = [load.indices[0] for load in nodes_in(expr, TensorLoad)]
    lines = [None if uses(index, derived) else _line(index, var) for index in indices]
    return [line and line[0] for line in lines]  # type: ignore[misc]


def is_contiguous(expr: Expr, var: Var) -> bool:
    """Whether `expr` reads whole vectors along `var`, and takes the same branches in each lane."""
    steps = strides(expr, var)
    return 1 in steps and set(steps) <= {0, 1} and breakpoints(expr, var) == []


def is_aligned_copy(expr: Expr, var: Var, lanes: int) -> bool:
    """Whether `expr` is one load, or else a number, that fetches an aligned vector along `var`."""
    if breakpoints(expr, var) != []:
        return False
    while is_branch(expr) and isinstance(expr.args[2], tirx.FloatImm | tirx.IntImm):
        expr = expr.args[1]
    line = _line(expr.indices[0], var) if isinstance(expr, TensorLoad) else None
    if line is None or line[0] != 1:
        return False
    offsets = tvm.sym.Analyzer().modular_set(line[1])
    return bool(offsets.coeff % lanes == 0 and offsets.base % lanes == 0)


def breakpoints(expr: Expr, var: Var) -> list[int] | None:
    """The values of `var` at which a branch in `expr` flips, or None if they are not fixed."""
    names = dependents(expr, var)
    points = set()
    conditions = [call.args[0] for call in nodes_in(expr, Call) if is_branch(call)]
    for condition in (c for c in conditions if uses(c, names)):
        tests = [t for t in nodes_in(condition, tuple(_COMPARISONS)) if uses(t, names)]
        if not tests or uses(condition, names[1:]) or nodes_in(condition, TensorLoad):
            return None
        for test in tests:
            line = _line(test.a - test.b, var) if test.a.ty.dtype == "int64" else None
            if line is None or not isinstance(line[1], tirx.IntImm) or line[0] == 0:
                return None
            slope = line[0]
            offset = int(line[1])
            holds = _COMPARISONS[type(test)]
            near = range(-offset // slope, -offset // slope + 2)
            points |= {
                at
                for at in near
                if holds(slope * at + offset, 0) != holds(slope * (at - 1) + offset, 0)
            }
    return sorted(points)


def _line(index: Expr, var: Var) -> tuple[int, Expr] | None:
    """`index` as slope * var + offset."""
    if not uses(index, [var]):
        return 0, index
    terms = tvm.sym.detect_linear_equation(index, [var])
    if not terms:
        return None
    slope, offset = (tvm.sym.Analyzer().simplify(term) for term in terms)
    return (int(slope), offset) if isinstance(slope, tirx.IntImm) else None
