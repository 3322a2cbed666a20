"""The many ways of writing a formula, in the forms that the rules and the proofs know."""

from collections.abc import Container, Sequence

from tvm import te, tirx
from tvm.ir import Call, Expr, Range, Var

from schedules.kernel.code import nodes_in, substituted
from schedules.kernel.inlining import bind_axes, is_branch, widened_index
from schedules.restating.redeclaring import (
    redeclared,
    reductions,
    results_of,
    with_formulas,
    with_parts,
)
from schedules.restating.subexpressions import Numbering
from topi_ext.language.expressions import dtype_of, is_read, mapped
from topi_ext.language.stage import Key, key_of

_COMPARISONS = (tirx.LT, tirx.LE, tirx.GT, tirx.GE, tirx.EQ, tirx.NE)
_DIVISIONS = (tirx.Div, tirx.Mod, tirx.FloorDiv, tirx.FloorMod)


def in_usual_forms(
    outputs: Sequence[te.Tensor], given: Container[Key], keeps_stages: bool
) -> list[te.Tensor]:
    """All but the `given` stages. A user's schedule needs its stages kept as they are."""

    def change(old: te.Tensor, op: te.ComputeOp) -> list[te.Tensor] | None:
        if key_of(old) in given:
            return None
        op = with_formulas(_with_wide_loops(op), _usual)
        return results_of(op) if keeps_stages else _plain_reduction(op)

    return redeclared(outputs, change)


def _with_wide_loops(op: te.ComputeOp) -> te.ComputeOp:
    """Sizes that are Python's numbers give int32 loops, whose casts would hide every pattern."""
    narrow = (axis.var for axis in (*op.axis, *op.reduce_axis) if dtype_of(axis.var) != "int64")
    wide = {var: Var(var.name, "int64") for var in narrow}
    names = {var: tirx.Cast(var.ty, new) for var, new in wide.items()}

    def widened(axis: tirx.IterVar) -> tirx.IterVar:
        ends = (widened_index(substituted(x, names)) for x in (axis.dom.min, axis.dom.extent))
        return tirx.IterVar(
            Range.from_min_extent(*ends), wide.get(axis.var, axis.var), axis.iter_type
        )

    def renamed(formulas: Sequence[Expr]) -> list[Expr]:
        return [substituted(formula, names) for formula in formulas]

    body = op.body[0]
    if isinstance(body, tirx.Reduce):
        (condition,), axes = renamed([body.condition]), list(map(widened, body.axis))
        bodies = reductions(body, axes, condition, renamed(body.source), renamed(body.init))
    else:
        bodies = renamed(op.body)
    return with_parts(op, axis=list(map(widened, op.axis)), body=bodies)


def _usual(formula: Expr) -> Expr:
    """Indices and their tests are both in int64, or else only one of them might wrap around."""

    def on_test(test: Expr) -> Expr:
        is_narrow = dtype_of(test.a) == "int32"
        return type(test)(widened_index(test.a), widened_index(test.b)) if is_narrow else test

    def on_call(call: Call) -> Expr:
        if is_read(call):
            source, *index = call.args
            if wrong := [dtype_of(i) for i in index if "int" not in dtype_of(i)]:
                raise TypeError(f"an index must be an integer, not {wrong[0]}; use astype")
            return source(*map(widened_index, index))
        return tirx.Select(*call.args) if is_branch(call) and _guards_nothing(call) else call

    return mapped(formula, [(_COMPARISONS, on_test), (Call, on_call)])


def _guards_nothing(branch: Call) -> bool:
    """As a leaky ReLU's, whose arms read only what its test has. A choice vectorises."""
    number = Numbering()
    tested, *arms = (
        {number(x) for x in nodes_in(part, Call) if is_read(x)} for part in branch.args
    )
    divides = any("int" in dtype_of(x) for x in nodes_in(branch, _DIVISIONS))
    is_nested = any(map(is_branch, nodes_in(branch.args[0], Call)))
    return bool(tested) and tested >= set.union(*arms) and not divides and not is_nested


def _plain_reduction(op: te.ComputeOp) -> list[te.Tensor]:
    """With its `where=` in its terms, and its `init=` in a stage after it."""
    body = op.body[0]
    if not isinstance(body, tirx.Reduce) or len(body.source) > 1:
        return results_of(op)
    combiner = body.combiner
    if not isinstance(combiner.result[0], tirx.Add | tirx.Mul | tirx.Max | tirx.Min):
        return results_of(op)
    term = tirx.if_then_else(body.condition, body.source[0], combiner.identity_element[0])
    plain = reductions(body, body.axis, tirx.const(True, "bool"), [term], [])
    (total,) = results_of(with_parts(op, body=plain))
    if not body.init:
        return [total]

    def element(*at: Expr) -> Expr:
        start = substituted(body.init[0], bind_axes(op.axis, at))
        return substituted(
            combiner.result[0], {combiner.lhs[0]: start, combiner.rhs[0]: total(*at)}
        )

    return [te.compute(total.shape, element, op.name)]
