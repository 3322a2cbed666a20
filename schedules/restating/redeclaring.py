"""Stages declared anew, since a `te.Tensor` cannot be changed."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import tvm
import tvm_ffi
from tvm import te, tirx
from tvm.ir import Call, Expr, Range

from topi_ext.language.expressions import is_read, mapped
from topi_ext.language.stage import Key, key_of, stages_of

_new_compute = tvm.get_global_func("te.ComputeOp")
_new_extern = tvm.get_global_func("te.ExternOp")

# From a stage as it was, and its operation over the new sources, to its new results.
Change = Callable[[te.Tensor, te.ComputeOp], Sequence[te.Tensor] | None]


def redeclared(outputs: Sequence[te.Tensor], change: Change) -> list[te.Tensor]:
    """Each `te.compute` as `change` gives it. One that it leaves keeps its identity if it can."""
    new: dict[Key, te.Tensor] = {}
    for stage in stages_of(outputs):
        op = stage.op
        if key_of(stage) in new or isinstance(op, te.PlaceholderOp):
            continue
        if any(key_of(source) in new for source in op.input_tensors):
            op = _over(op, new)
        results = change(stage, op) if isinstance(op, te.ComputeOp) else None
        if results or not op.same_as(stage.op):
            new |= zip(map(key_of, results_of(stage.op)), results or results_of(op), strict=True)
    return [new.get(key_of(output), output) for output in outputs]


def results_of(op: te.ComputeOp | te.ExternOp) -> list[te.Tensor]:
    return [op.output(place) for place in range(op.num_outputs)]


def with_parts(op: te.ComputeOp, **parts: Any) -> te.ComputeOp:
    """With another `axis`, `body` or `attrs`."""
    own = dict(attrs=op.attrs, axis=op.axis, body=op.body) | parts
    return _new_compute(op.name, op.tag, own["attrs"], own["axis"], own["body"])


def with_formulas(op: te.ComputeOp, rewrite: Callable[[Expr], Expr]) -> te.ComputeOp:
    """`rewrite` of its formula, or of each part of its reduction."""
    body = op.body[0]
    if not isinstance(body, tirx.Reduce):
        return with_parts(op, body=list(map(rewrite, op.body)))
    axes = [with_range(k, rewrite(k.dom.min), rewrite(k.dom.extent)) for k in body.axis]
    terms, starts = (list(map(rewrite, part)) for part in (body.source, body.init))
    return with_parts(op, body=reductions(body, axes, rewrite(body.condition), terms, starts))


def with_range(axis: tirx.IterVar, start: Expr, extent: Expr) -> tirx.IterVar:
    return tirx.IterVar(Range.from_min_extent(start, extent), axis.var, axis.iter_type)


def reductions(
    like: tirx.Reduce,
    axes: Sequence[tirx.IterVar],
    condition: Expr,
    terms: Sequence[Expr],
    starts: Sequence[Expr],
) -> list[tirx.Reduce]:
    """One for each result. They must share the very same arrays."""
    axes, terms, starts = (tvm_ffi.Array(list(part)) for part in (axes, terms, starts))
    return [
        tirx.Reduce(like.combiner, terms, axes, condition, place, starts)
        for place in range(len(terms))
    ]


def _over(
    op: te.ComputeOp | te.ExternOp, new: Mapping[Key, te.Tensor]
) -> te.ComputeOp | te.ExternOp:
    if isinstance(op, te.ExternOp):
        inputs = [new.get(key_of(source), source) for source in op.inputs]
        buffers = op.input_placeholders, op.output_placeholders
        return _new_extern(op.name, op.tag, op.attrs, inputs, *buffers, op.body)

    def on_call(call: Call) -> Expr:
        if is_read(call) and key_of(call.args[0]) in new:
            return new[key_of(call.args[0])](*call.args[1:])
        return call

    return with_formulas(op, lambda formula: mapped(formula, (Call, on_call)))
