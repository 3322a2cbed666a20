"""The pieces of a formula that TVM's `te` lacks, or spells at length."""

from collections.abc import Callable, Sequence

from tvm import te, tirx
from tvm.ir import Call, Expr, Op

from topi_ext.language.sizes import Size, as_index

_READ = Op.get("te.tensor_load")


def over(extent: Size) -> tirx.IterVar:
    """An int64 reduction axis."""
    return te.reduce_axis((as_index(0), as_index(extent)), "k")


def let(values: Sequence[Expr], formula: Callable[..., Expr]) -> Expr:
    """`formula(*values)`, with each value worked out once however often it is used."""
    names = [tirx.Var("t", value.ty) for value in values]
    result = formula(*names)
    for name, value in zip(names, values, strict=True):
        result = tirx.Let(name, value, result)
    return result


def is_read(expr: Expr) -> bool:
    """Whether `expr` is an element of a `te.Tensor`: `args` is the tensor, then the index."""
    return isinstance(expr, Call) and expr.op.same_as(_READ)


def dtype_of(value: te.Tensor | Expr) -> str:
    return str(value.dtype.dtype if isinstance(value, te.Tensor) else value.ty.dtype)
