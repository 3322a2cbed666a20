"""Nested calls: walking them, and making them with the importers' helpers."""

from collections.abc import Callable, Iterator, Sequence

import tvm
from tvm import relax

from relay_frontend.importing.builder import Builder
from relay_frontend.importing.tensors import Tensor, dtype_of, is_tensor
from relay_frontend.op.elementwise import elementwise
from relay_frontend.op.registry import operator_of, options_of
from topi_ext.language.dtypes import HALF_FLOATS


def operands_of(expr: relax.Expr) -> Sequence[relax.Expr]:
    if isinstance(expr, relax.Call):
        return expr.args
    if isinstance(expr, relax.Tuple):
        return expr.fields
    return [expr.tuple_value] if isinstance(expr, relax.TupleGetItem) else []


def post_order(
    root: relax.Expr, skips: Callable[[relax.Expr], bool] = lambda _: False
) -> Iterator[relax.Expr]:
    """Each node once. TVM's visitors take every path, which each residual block doubles."""
    seen = set()
    pending = [(root, False)]
    while pending:
        expr, is_ready = pending.pop()
        if is_ready:
            yield expr
        elif expr not in seen and not skips(expr):
            seen.add(expr)
            pending += [(expr, True), *((x, False) for x in reversed(list(operands_of(expr))))]


def inferred_type(expr: relax.Expr) -> tvm.ir.Type:
    """Of a node whose operands have types."""
    if isinstance(expr, relax.Tuple):
        return tvm.ir.TupleType([field.ty for field in expr.fields])
    if isinstance(expr, relax.TupleGetItem):
        fields = getattr(expr.tuple_value.ty, "fields", ())
        if not 0 <= expr.index < len(fields):
            raise IndexError(f"there is no item {expr.index} in {expr.tuple_value.ty}")
        return fields[expr.index]
    if not isinstance(expr, relax.Call) or not isinstance(expr.op, tvm.ir.Op):
        raise NotImplementedError("a graph by hand holds operators, and no branch or function call")
    args = [
        relax.Var("x", arg.ty)
        if operands_of(arg) or isinstance(arg, relax.Call | relax.SeqExpr)
        else arg
        for arg in expr.args
    ]
    return relax.BlockBuilder().normalize(relax.Call(expr.op, args, expr.attrs, expr.ty_args)).ty


def set_type(expr: relax.Expr, ty: tvm.ir.Type) -> None:
    """Fill in a missing type, as Relax's own inference does."""
    tvm.get_global_func("relax.UpdateType")(expr, ty)


def reading(result: Tensor, *operands: Tensor) -> Tensor:
    """`result`, with these operands before all others in a walk, although it may need none.

    Scripts list a function's parameters by `free_vars`, and then pass them by position.
    """
    return relax.TupleGetItem(relax.Tuple([*operands, result]), len(operands))


def unwrapped(expr: relax.Expr) -> relax.Expr:
    while isinstance(expr, relax.TupleGetItem) and isinstance(expr.tuple_value, relax.Tuple):
        expr = expr.tuple_value.fields[expr.index]
    return expr


class TreeBuilder(Builder):
    """Its `emit` binds nothing: it gives the call back, with its type."""

    def __init__(self, operands: Sequence[Tensor], dtype: str) -> None:
        super().__init__(operands)
        self._dtype = dtype

    @property
    def dtype(self) -> str:
        return self._dtype

    def emit(self, expr: relax.Expr) -> Tensor:
        if not expr.ty.is_missing():
            return expr
        if isinstance(expr, relax.Call):
            args = list(map(self.emit, expr.args))
            if half := _half_type(expr, args):
                return self._in_float32(expr, args, half)
            expr = relax.Call(expr.op, args, expr.attrs)
        set_type(expr, inferred_type(expr))
        return expr

    def _in_float32(self, call: relax.Call, args: Sequence[Tensor], half: str) -> Tensor:
        """Kernels only load and store 16-bit floats."""
        options = options_of(call)
        wanted = options.get("dtype", half)
        if wanted in HALF_FLOATS:
            options |= {"dtype": "float32"} if "dtype" in options else {}
        wide = self.emit(relax.Call(call.op, list(map(self.widened, args)), options or None))

        def rounded(x: Tensor) -> Tensor:
            return self.cast(x, wanted) if dtype_of(x) == "float32" else x

        if is_tensor(wide):
            return rounded(wide)
        return self.emit(relax.Tuple(list(map(rounded, self.emit_all(wide)))))


def _half_type(call: relax.Call, args: Sequence[Tensor]) -> str | None:
    """The 16-bit float that a call meets, unless it only converts between that and float32."""
    options = options_of(call)
    dtypes = [*map(dtype_of, args), options.get("dtype")]
    is_cast = operator_of(call) is elementwise and options["function"] == "cast"
    if is_cast and "float32" in dtypes:
        return None
    return next((dtype for dtype in dtypes if dtype in HALF_FLOATS), None)
