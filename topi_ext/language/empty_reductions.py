"""Stock TVM starts a reduction at its first term, and so leaves one with no terms unwritten."""

from tvm import te
from tvm.ir import Expr, Var

from topi_ext.language.expressions import mapped
from topi_ext.language.matching import is_declared_by
from topi_ext.language.stage import Role, stage


def or_identity(reduction: te.Tensor) -> te.Tensor:
    """`reduction`, with its identity spelled out for the results that have no terms."""
    op = reduction.op
    if not isinstance(op, te.ComputeOp) or not op.reduce_axis or op.body[0].init:
        raise ValueError(f"{op.name!r} is no reduction that starts from its identity")
    identity = op.body[0].combiner.identity_element[reduction.value_index]

    def element(*at: Expr) -> Expr:
        names = {axis.var: i for axis, i in zip(op.axis, at, strict=True)}
        has_terms = te.all(*(k.dom.extent > 0 for k in op.reduce_axis))
        has_terms = mapped(has_terms, (Var, lambda var: names.get(var, var)))
        return te.if_then_else(has_terms, reduction(*at), identity)

    return stage(reduction.shape, element, op.name, Role.OR_IDENTITY)


def bare(tensor: te.Tensor) -> te.Tensor:
    """The reduction under an `or_identity`, which our rules do not need; or else `tensor`."""
    is_wrapped = is_declared_by(tensor, Role.OR_IDENTITY, lambda *inputs: or_identity(inputs[-1]))
    return tensor.op.input_tensors[-1] if is_wrapped else tensor
