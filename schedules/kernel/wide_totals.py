"""A reduction that is declared in bfloat16 or float16 is taken in float32, and rounded once."""

from collections.abc import Mapping, Sequence
from typing import Any

import tvm
import tvm_ffi
from tvm import te, tirx
from tvm.ir import Call, Expr, Var

from schedules.kernel.code import substituted
from schedules.kernel.inlining import is_branch
from schedules.kernel.nest import is_reduction
from topi_ext.language.dtypes import HALF_FLOATS, arithmetic_type
from topi_ext.language.expressions import dtype_of, is_read, mapped
from topi_ext.language.stage import Key, key_of, stages_of
from topi_ext.language.widening import converted

_ARITHMETIC = (tirx.Add, tirx.Sub, tirx.Mul, tirx.Div, tirx.Min, tirx.Max)
_new_compute = tvm.get_global_func("te.ComputeOp")
_new_extern = tvm.get_global_func("te.ExternOp")


def with_wide_totals(args: Sequence[te.Tensor | Var]) -> list[te.Tensor | Var]:
    """`args`, in which such reductions, and all the stages after them, are declared anew."""
    stages = stages_of(arg for arg in args if isinstance(arg, te.Tensor))
    if not any(map(_has_narrow_total, stages)):
        return list(args)
    new: dict[Key, te.Tensor] = {}
    for stage in stages:
        is_stale = any(key_of(source) in new for source in stage.op.input_tensors)
        if key_of(stage) not in new and (is_stale or _has_narrow_total(stage)):
            op = _redeclared(stage, new)
            for place in range(op.num_outputs):
                old = stage.op.output(place)
                result = op.output(place)
                is_wider = dtype_of(result) != dtype_of(old)
                new[key_of(old)] = converted(result, dtype_of(old)) if is_wider else result
    return [new.get(key_of(arg), arg) if isinstance(arg, te.Tensor) else arg for arg in args]


def _has_narrow_total(stage: te.Tensor) -> bool:
    return is_reduction(stage) and any(dtype_of(body) in HALF_FLOATS for body in stage.op.body)


def _redeclared(stage: te.Tensor, new: Mapping[Key, te.Tensor]) -> Any:
    op = stage.op
    if isinstance(op, te.ExternOp):
        inputs = [new.get(key_of(source), source) for source in op.inputs]
        buffers = op.input_placeholders, op.output_placeholders
        return _new_extern(op.name, op.tag, op.attrs, inputs, *buffers, op.body)

    def on_call(call: Call) -> Expr:
        if is_read(call) and key_of(call.args[0]) in new:
            return new[key_of(call.args[0])](*call.args[1:])
        return call

    bodies = [mapped(body, (Call, on_call)) for body in op.body]
    if is_reduction(stage):
        bodies = _wide_reductions(bodies[0])
    return _new_compute(op.name, op.tag, op.attrs, op.axis, bodies)


def _wide_reductions(old: tirx.Reduce) -> list[tirx.Reduce]:
    """One for each of its results."""
    combiner = old.combiner
    names = {
        var: Var(var.name, arithmetic_type(dtype_of(var)))
        for var in (*combiner.lhs, *combiner.rhs)
        if dtype_of(var) in HALF_FLOATS
    }

    def widened(values: Sequence[Expr]) -> Sequence[Expr]:
        """An array of TVM's, since the results must share the very same one."""
        return tvm_ffi.Array([_widened(value, names) for value in values])

    parts = combiner.lhs, combiner.rhs, combiner.result, combiner.identity_element
    reducer = tirx.CommReducer(*map(widened, parts))
    terms = widened(old.source)
    start = widened(old.init)
    return [
        tirx.Reduce(reducer, terms, old.axis, old.condition, place, start)
        for place in range(len(terms))
    ]


def _widened(value: Expr, names: Mapping[Var, Var]) -> Expr:
    """A term is not rounded either: the product of two 16-bit floats is exact in float32."""

    def as_declared(part: Expr) -> Expr:
        return substituted(part, {old: tirx.Cast(old.ty, wide) for old, wide in names.items()})

    if dtype_of(value) not in HALF_FLOATS:
        return as_declared(value)
    if isinstance(value, Var) and value in names:
        return names[value]
    if isinstance(value, _ARITHMETIC):
        return type(value)(_widened(value.a, names), _widened(value.b, names))
    if isinstance(value, tirx.Select):
        arms = (_widened(arm, names) for arm in (value.true_value, value.false_value))
        return tirx.Select(as_declared(value.condition), *arms)
    if is_branch(value):
        arms = (_widened(arm, names) for arm in value.args[1:])
        return tirx.if_then_else(as_declared(value.args[0]), *arms)
    return as_declared(value).astype("float32")
