"""Variables, constants, tuples and their types."""

import functools
import itertools
import typing
from collections.abc import Sequence

import numpy as np
import tvm
from tvm import relax

from relay_frontend.expr.operands import Call, checked_dtype
from relay_frontend.runtime import arrays
from topi_ext.language.sizes import Size, as_index

Expr = relax.Expr
Var = relax.Var
Constant = tvm.ir.GenericConst
Tuple = relax.Tuple
TupleGetItem = relax.TupleGetItem

_NARROWED = {"float64": "float32", "int64": "int32"}  # NumPy's defaults, to Relay's
_size_numbers = itertools.count()


class TupleWrapper(relax.Tuple):
    """The results of an operator that has several."""

    def __init__(self, tuple_value: typing.Any, size: int | None = None) -> None:
        if isinstance(tuple_value, relax.Expr) and not isinstance(tuple_value, relax.Tuple):
            count = len(tuple_value.ty.fields) if size is None else size
            tuple_value = [relax.TupleGetItem(tuple_value, i) for i in range(count)]
        super().__init__(tuple_value)

    def astuple(self) -> relax.Tuple:
        return self


def Any() -> tvm.ir.Var:
    """A size that each call may choose."""
    return tvm.ir.Var(f"any{next(_size_numbers)}", "int64")


def TensorType(shape: Sequence[typing.Any], dtype: str = "float32") -> relax.TensorType:
    call = Call("TensorType", dtype=dtype)
    sizes = call.sizes("a shape", shape)
    if any(isinstance(size, int) and size < 0 for size in sizes):
        raise call.error(f"{sizes} has a negative size; for a dynamic one use relay.Any()")
    return relax.TensorType(list(map(_in_64_bits, sizes)), call.dtype)


def _in_64_bits(size: Size) -> tvm.ir.Expr:
    """`te.var` is int32 by default."""
    is_narrow = isinstance(size, tvm.ir.Var) and str(size.ty) != "int64"
    return _size_named(size.name) if is_narrow else as_index(size)  # type: ignore[union-attr]


@functools.cache
def _size_named(name: str) -> tvm.ir.Var:
    return tvm.ir.Var(name, "int64")


def var(
    name_hint: str,
    type_annotation: typing.Any = None,
    shape: Sequence[typing.Any] | None = None,
    dtype: str = "float32",
) -> relax.Var:
    """With no shape, it takes that of the first weight that it is used as."""
    if type_annotation is not None and shape is not None:
        raise ValueError(f"var: give {name_hint!r} a type_annotation or a shape, not both")
    if isinstance(type_annotation, str):
        type_annotation = TensorType((), type_annotation)
    if not isinstance(type_annotation, relax.TensorType | None):
        raise TypeError(f"var: {type_annotation!r:.80} is no relay.TensorType; pass shape= by name")
    return relax.Var(name_hint, type_annotation if shape is None else TensorType(shape, dtype))


def const(value: typing.Any, dtype: str | None = None) -> tvm.ir.GenericConst:
    """Without a `dtype`, Python's and NumPy's 64-bit numbers become 32-bit ones."""
    if isinstance(value, relax.Expr):
        raise TypeError(f"const takes numbers or an array, not a {type(value).__name__}")
    array = arrays.to_numpy(value)
    own = checked_dtype(dtype or array.dtype.name, "const")
    if not dtype and not hasattr(value, "numpy"):
        own = _NARROWED.get(own, own)
        if own == "int32" and not np.array_equal(array.astype(own), array):
            raise ValueError('const: the values do not fit int32; give dtype="int64"')
    return relax.const(tvm.runtime.tensor(np.array(array, arrays.numpy_type(own), order="C")))
