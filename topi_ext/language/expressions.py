"""The pieces of a formula that TVM's `te` lacks, or spells at length."""

from collections.abc import Callable, Sequence
from typing import Any

import tvm_ffi
from tvm import te, tirx
from tvm.ir import Call, Expr, Op

from topi_ext.language.sizes import Size, as_index

Rewrite = tuple[Any, Callable[[Any], Any]]  # a kind of node or several, and what replaces one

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


def mapped(ir: Any, rewrites: Rewrite | list[Rewrite]) -> Any:
    """`structural_map`, which on an error or Ctrl-C would free a rebuilt node and then use it."""
    failed = []

    def keeping(rewrite: Callable[[Any], Any]) -> Callable[[Any], Any]:
        def run(node: Any) -> Any:
            try:
                return rewrite(node)
            except BaseException:
                failed.append(node)
                raise

        return run

    listed = rewrites if isinstance(rewrites, list) else [rewrites]
    return tvm_ffi.structural_map(ir, [(kind, keeping(f)) for kind, f in listed])  # noqa: TID251


def is_read(expr: Expr) -> bool:
    """Whether `expr` is an element of a `te.Tensor`: `args` is the tensor, then the index."""
    return isinstance(expr, Call) and expr.op.same_as(_READ)


def dtype_of(value: te.Tensor | Expr) -> str:
    return str(value.dtype.dtype if isinstance(value, te.Tensor) else value.ty.dtype)
