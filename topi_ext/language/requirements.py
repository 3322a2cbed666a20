"""What an operator asks of its arguments: checked now, or at the run where sizes are symbolic."""

from typing import NamedTuple

import tvm
from tvm import te, tirx
from tvm.ir import Expr

from topi_ext.language.dtypes import is_float_type
from topi_ext.language.expressions import dtype_of
from topi_ext.language.sizes import Shape, Size, as_index, plain_text, shape_text


class Requirement(NamedTuple):
    """A condition on symbolic sizes, which the host checks before anything runs."""

    condition: Expr
    message: str


def require(condition: bool | Expr, message: str) -> list[Requirement]:
    """Raise now if `condition` is known to be false; return it if only the run can tell."""
    if not isinstance(condition, bool):
        condition = tvm.sym.Analyzer().simplify(condition)
        if not isinstance(condition, tirx.IntImm):
            return [Requirement(condition, plain_text(message))]
    if not int(condition):
        raise ValueError(plain_text(message))
    return []


def require_equal(a: Size, b: Size, message: str) -> list[Requirement]:
    return require(as_index(a).equal(as_index(b)), message)


def require_shape(tensor: te.Tensor, shape: Shape, what: str) -> list[Requirement]:
    check_rank(tensor, len(shape), what)
    message = f"{what} must be {shape_text(shape)}, not {shape_text(tensor.shape)}"
    return [r for a, b in zip(tensor.shape, shape) for r in require_equal(a, b, message)]


def check_rank(tensor: te.Tensor, rank: int, what: str) -> None:
    if not isinstance(tensor, te.Tensor):
        raise TypeError(f"{what} must be a te.Tensor, not {type(tensor).__name__}")
    if tensor.ndim != rank:
        raise ValueError(
            f"{what} must have {rank} dimensions, but its shape is {shape_text(tensor.shape)}"
        )


def check_floats(tensor: te.Tensor, what: str) -> None:
    if not is_float_type(dtype_of(tensor)):
        raise TypeError(f"{what} must hold floats, not {dtype_of(tensor)}")


def check_same_dtype(operator: str, **tensors: te.Tensor | None) -> None:
    dtypes = {name: dtype_of(tensor) for name, tensor in tensors.items() if tensor is not None}
    if len(set(dtypes.values())) > 1:
        listed = ", ".join(f"{name} is {dtype}" for name, dtype in dtypes.items())
        raise TypeError(f"{operator}: the dtypes must match, but {listed}")
