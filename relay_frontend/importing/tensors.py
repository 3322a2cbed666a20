"""What a converter can ask of a value."""

from typing import Any, TypeAlias

from tvm import relax, tirx

from topi_ext.language.sizes import Size

Tensor: TypeAlias = relax.Expr  # a variable, or the call that will be bound to one
Operand: TypeAlias = Tensor | Size | float  # or a Python number, or a size


def is_tensor(value: Any) -> bool:
    return isinstance(getattr(value, "ty", None), relax.TensorType)


def dtype_of(x: Tensor) -> str:
    return str(x.ty.dtype)


def shape_of(x: Tensor) -> tuple[Size, ...]:
    return tuple(map(int_if_constant, x.ty.shape))


def rank_of(x: Tensor) -> int:
    return len(shape_of(x))


def axis_of(x: Tensor, dim: int) -> int:
    """`dim` counted from the front. A scalar has an axis 0."""
    return dim % max(rank_of(x), 1)


def int_if_constant(size: Size) -> Size:
    return int(size) if isinstance(size, tirx.IntImm) else size
