"""A result's axis that the formula takes apart, as into groups and their channels, made two."""

from collections.abc import Sequence

from tvm import te, tirx
from tvm.ir import Call, Expr, Range, Var

from schedules.kernel.code import nodes_in, substituted
from schedules.restating.redeclaring import with_formulas, with_parts
from topi_ext.language.expressions import is_read, mapped
from topi_ext.language.sizes import as_index

_DIVISIONS = (tirx.FloorDiv, tirx.FloorMod)


def unmerged(outputs: Sequence[te.Tensor], axis: int) -> te.Tensor | None:
    """The one output, with the axes (i // n, i % n) last in place of `i`, if it reads by those."""
    (output, *others), op = outputs, outputs[0].op
    if others or op.num_outputs > 1:
        return None
    merged, size = op.axis[axis].var, output.shape[axis]
    indices = (i for read in nodes_in(op.body[0], Call) if is_read(read) for i in read.args[1:])
    widths = {_divisor(part, merged) for i in indices for part in nodes_in(i, _DIVISIONS)} - {0}
    if len(widths) != 1 or not isinstance(size, tirx.IntImm) or size.value % min(widths):
        return None
    (width,) = widths
    outer, inner = Var("outer", "int64"), Var("inner", "int64")

    def part(division: tirx.FloorDiv | tirx.FloorMod) -> Expr:
        if _divisor(division, merged) != width:
            return division
        return inner if isinstance(division, tirx.FloorMod) else outer

    def rewrite(formula: Expr) -> Expr:
        formula = mapped(formula, (_DIVISIONS, part))
        return substituted(formula, {merged: outer * width + inner})

    halves = [
        tirx.IterVar(Range(as_index(0), as_index(extent)), var, tirx.IterVar.DataPar)
        for var, extent in ((outer, size.value // width), (inner, width))
    ]
    rest = [own for place, own in enumerate(op.axis) if place != axis]
    return with_parts(with_formulas(op, rewrite), axis=[*rest, *halves]).output(0)


def _divisor(division: tirx.FloorDiv | tirx.FloorMod, var: Var) -> int:
    """0 unless it divides `var` by a positive number."""
    is_of_var = division.a.same_as(var) and isinstance(division.b, tirx.IntImm)
    return max(int(division.b), 0) if is_of_var else 0
