"""Whether a declaration's results follow its inputs smoothly, told from its formulas."""

from collections.abc import Sequence

import tvm_ffi
from tvm import te, tirx
from tvm.ir import Call, Expr, PrimType, Var

from schedules.kernel.code import nodes_in
from schedules.kernel.inlining import is_branch, is_read
from topi_ext.language.expressions import mapped
from topi_ext.language.stage import stages_of
from topi_ext.scalars.arithmetic import is_float

_COMPARISONS = (tirx.EQ, tirx.NE, tirx.LT, tirx.LE, tirx.GT, tirx.GE)
_SMOOTH_CALLS = {"exp", "tanh", "sigmoid", "erf", "sin", "cos", "fabs"}


def is_abrupt(outputs: Sequence[te.Tensor]) -> bool:
    """Whether it may jump, or be singular at zero, so that an input's last bit can change it."""
    ops = [s.op for s in stages_of(outputs) if not isinstance(s.op, te.PlaceholderOp)]
    if not all(isinstance(op, te.ComputeOp) for op in ops):
        return True
    formulas = [body for op in ops for body in op.body]
    return any(map(_jumps, formulas))


def _jumps(formula: Expr) -> bool:
    if isinstance(formula, tirx.Reduce) and len(formula.source) > 1:  # as an argmax is
        return True
    terms = [*formula.source, formula.condition] if isinstance(formula, tirx.Reduce) else [formula]
    return any(_is_abrupt(node) for term in terms for node in nodes_in(_unhinged(term), Expr))


def _is_abrupt(node: Expr) -> bool:
    if isinstance(node, _COMPARISONS):
        return _holds_data(node.a) or _holds_data(node.b)
    if isinstance(node, tirx.Cast):
        return _holds_data(node.value) and not is_float(node)
    if isinstance(node, tirx.Div):
        return _holds_data(node.b)
    if isinstance(node, tirx.Mod | tirx.FloorDiv | tirx.FloorMod):
        return _holds_data(node)
    if isinstance(node, Call) and not is_read(node) and not is_branch(node):
        is_smooth = node.op.name.rpartition(".")[2] in _SMOOTH_CALLS
        return not is_smooth and any(map(_holds_data, node.args))
    return False


def _holds_data(value: Expr) -> bool:
    is_number = isinstance(getattr(value, "ty", None), PrimType) and is_float(value)
    return is_number and bool(nodes_in(value, (Call, Var)))


def _unhinged(term: Expr) -> Expr:
    """`term`, with each choice between the two values that it compares, as a ReLU's, a maximum."""

    def as_maximum(condition: Expr, yes: Expr, no: Expr) -> Expr | None:
        if not isinstance(condition, _COMPARISONS):
            return None
        orders = [yes, no], [no, yes]
        is_hinge = any(tvm_ffi.structural_equal([condition.a, condition.b], o) for o in orders)
        return tirx.Max(yes, no) if is_hinge else None

    def on_select(select: tirx.Select) -> Expr:
        found = as_maximum(select.condition, select.true_value, select.false_value)
        return select if found is None else found

    def on_call(call: Call) -> Expr:
        found = as_maximum(*call.args) if is_branch(call) else None
        return call if found is None else found

    return mapped(term, [(tirx.Select, on_select), (Call, on_call)])
