"""A term's many guarded reads, as of a sample's four corners, with masks in place of branches.

LLVM would take all the branches first, and keep each one's vectors on the stack until it adds them.
"""

from collections.abc import Sequence

from tvm import te, tirx
from tvm.ir import Call, Expr, Var

from schedules.kernel.access import uses
from schedules.kernel.code import nodes_in
from schedules.kernel.inlining import is_branch
from schedules.restating.index_proofs import Prover
from schedules.restating.redeclaring import redeclared, results_of, with_formulas
from topi_ext.language.expressions import dtype_of, is_read, mapped
from topi_ext.language.stage import role_of

_FEWEST = 2  # a lone branch skips its whole term


def with_masked_reads(outputs: Sequence[te.Tensor], lanes: Sequence[Var]) -> list[te.Tensor]:
    def change(old: te.Tensor, op: te.ComputeOp) -> list[te.Tensor] | None:
        if role_of(old) or not any(uses(axis.var, list(lanes)) for axis in op.axis):
            return None
        prover = Prover(op)
        masked = []

        def on_call(call: Call) -> Expr:
            masked.append(_masked(call, list(lanes), prover) if is_branch(call) else None)
            return call if masked[-1] is None else masked[-1]

        new = with_formulas(op, lambda formula: mapped(formula, (Call, on_call)))
        return results_of(new) if sum(x is not None for x in masked) >= _FEWEST else None

    return redeclared(outputs, change)


def _masked(branch: Call, lanes: list[Var], prover: Prover) -> Expr | None:
    """Where its test fails it reads the first pixel, so that one must be there to read."""
    test, read, other = branch.args
    is_zero = isinstance(other, tirx.FloatImm) and other.value.hex() == (0.0).hex()
    if not (is_zero and is_read(read) and dtype_of(read) == "float32"):
        return None
    source, *index = read.args
    inner = (call for i in index for call in nodes_in(i, Call) if is_read(call))
    if not all(
        prover.is_inside(i, n, ()) for x in inner for i, n in zip(x.args[1:], x.args[0].shape)
    ):
        return None
    at = []
    for i, size in zip(index, source.shape, strict=True):
        first = tirx.const(0, dtype_of(i))
        if prover.is_inside(i, size, ()):
            at.append(i)
        elif not uses(i, lanes) and not _may_trap(i) and prover.is_inside(first, size, ()):
            at.append(tirx.Select(test, i, first))
        else:
            return None
    mask = tirx.Select(test, tirx.const(-1, "int32"), tirx.const(0, "int32"))
    return tirx.reinterpret("float32", tirx.reinterpret("int32", source(*at)) & mask)


def _may_trap(index: Expr) -> bool:
    divisions = nodes_in(index, (tirx.Div, tirx.Mod, tirx.FloorDiv, tirx.FloorMod))
    return any("int" in dtype_of(x) and not isinstance(x.b, tirx.IntImm) for x in divisions)
