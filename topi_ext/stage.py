"""A stage is one `te.compute`, with notes that tell the schedules and the host about it."""

from collections.abc import Callable, Iterable, Sequence
from enum import StrEnum
from typing import Any, NamedTuple

import tvm
from tvm import te, tirx
from tvm.ir import Expr

from topi_ext.sizes import Shape, Size, as_index, plain_text, shape_text, simplified


class Role(StrEnum):
    """What a stage is for. Schedules find stages by their role, never by their name."""

    PRODUCT = "product"  # rows times a matrix: see `product.product`
    PACKED = "packed"  # such a matrix, read out of panels
    PADDING = "padding"  # a border around an image
    IM2COL = "im2col"  # the windows of an image
    PERMUTE = "permute"  # its input with the axes reordered
    RESHAPE = "reshape"  # its input's elements in the same order
    TABLE = "table"  # worked out once and read many times, so never inlined
    WINOGRAD = "winograd"  # the image that Winograd's tiles make up
    STRIPS = "strips"  # a copy of stages that can be worked out a few rows at a time
    SCATTER = "scatter"  # each term goes to the one result that its condition names
    SCAN = "scan"  # each result has the terms of the one before it, and one more
    COMPACTION = "compaction"  # the positions at which a mask holds
    SORT = "sort"  # the positions of keys in their order
    GREEDY = "greedy"  # whether each item is free of conflict with those kept before it
    RANKS = "ranks"  # part of the formula of one of those five, which no algorithm needs
    FAULT = "fault"  # a status that the host reads: see `first_fault`


# These formulas define a result, and say nothing of what it costs.
SEQUENTIAL = (Role.SCATTER, Role.SCAN, Role.COMPACTION, Role.SORT, Role.GREEDY, Role.RANKS)


class Requirement(NamedTuple):
    """A condition on symbolic sizes, which the host checks before anything runs."""

    condition: Expr
    message: str


def stage(
    shape: Shape,
    formula: Callable[..., Any],
    name: str,
    role: Role | None = None,
    *,
    requires: Iterable[Requirement] = (),
    **notes: Any,
) -> te.Tensor:
    """`te.compute` over int64 indices, with notes."""
    notes |= {"role": role and role.value, "requires": list(requires)}
    attrs = {key: value for key, value in notes.items() if value is not None and value != []}
    sizes = [as_index(simplified(size)) for size in shape]
    return te.compute(sizes, lambda *index: formula(*index), name, attrs=attrs)


def table_of(tensor: te.Tensor) -> te.Tensor:
    """The same elements, worked out once and kept in this order."""
    return stage(tensor.shape, tensor, "table", Role.TABLE)


def in_strips(tensor: te.Tensor, axes: int) -> te.Tensor:
    """`tensor`, with the advice that its stages share no work along its first `axes` axes."""
    return stage(tensor.shape, tensor, "strips", Role.STRIPS, axes=axes) if axes else tensor


def in_slices(tensor: te.Tensor, axis: int) -> te.Tensor:
    """`tensor`, with the advice that its stages share no work along the channels in `axis`."""
    return stage(tensor.shape, tensor, "slices", Role.STRIPS, axes=0, axis=axis)


def note(tensor: te.Tensor, key: str, default: Any = None) -> Any:
    attrs = tensor.op.attrs
    return attrs[key] if attrs is not None and key in attrs else default


def role_of(tensor: te.Tensor) -> str | None:
    return note(tensor, "role")


def stages_of(outputs: Iterable[te.Tensor]) -> list[te.Tensor]:
    """The outputs and all that they are computed from, producers first."""
    ordered, seen = [], set()
    pending = [(tensor, False) for tensor in reversed(list(outputs))]
    while pending:
        tensor, expanded = pending.pop()
        if expanded:
            ordered.append(tensor)
        elif key_of(tensor) not in seen:
            seen.add(key_of(tensor))
            pending.append((tensor, True))
            pending += [(source, False) for source in reversed(tensor.op.input_tensors)]
    return ordered


def key_of(tensor: te.Tensor) -> tuple[int, int]:
    """A tensor's identity: `==` raises on tensors of rank 0."""
    return tensor.op.__chandle__(), tensor.value_index


def requirements_of(outputs: Iterable[te.Tensor]) -> list[Requirement]:
    return [Requirement(*r) for s in stages_of(outputs) for r in note(s, "requires", ())]


def faults_of(outputs: Iterable[te.Tensor]) -> list[te.Tensor]:
    return [tensor for tensor in stages_of(outputs) if role_of(tensor) == Role.FAULT]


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


def requiring(tensor: te.Tensor, requires: Sequence[Requirement]) -> te.Tensor:
    """`tensor`, for only the sizes that meet `requires`."""
    return stage(tensor.shape, tensor, "checked", requires=requires) if requires else tensor


def first_fault(
    count: Size, is_bad: Callable[[Expr], Expr], value: Callable[[Expr], Expr], message: str
) -> te.Tensor:
    """A status: int64 [position, value] of the first of `count` that `is_bad`, or [-1, -1].

    A kernel never traps. It reads the status to step around bad data, and the host then raises
    `message`, with "{position}" and "{value}" filled in.
    """
    count, at = as_index(count), over(count + 1)  # a spare turn, so that it is never empty
    candidate = te.if_then_else(at < count, tirx.Select(is_bad(at.var), at.var, count), count)
    first = stage((), lambda: te.min(candidate, axis=at), "first_fault")

    def status(field: Expr) -> Expr:
        found = tirx.Select(field.equal(0), first(), value(first()))
        return te.if_then_else(first() < count, found, as_index(-1))

    return stage((2,), status, "status", Role.FAULT, message=message)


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


def dtype_of(value: te.Tensor | Expr) -> str:
    return str(value.dtype.dtype if isinstance(value, te.Tensor) else value.ty.dtype)


def check_rank(tensor: te.Tensor, rank: int, what: str) -> None:
    if not isinstance(tensor, te.Tensor):
        raise TypeError(f"{what} must be a te.Tensor, not {type(tensor).__name__}")
    if tensor.ndim != rank:
        raise ValueError(
            f"{what} must have {rank} dimensions, but its shape is {shape_text(tensor.shape)}"
        )


def check_floats(tensor: te.Tensor, what: str) -> None:
    if not dtype_of(tensor).startswith("float"):
        raise TypeError(f"{what} must hold floats, not {dtype_of(tensor)}")


def check_same_dtype(operator: str, **tensors: te.Tensor | None) -> None:
    dtypes = {name: dtype_of(tensor) for name, tensor in tensors.items() if tensor is not None}
    if len(set(dtypes.values())) > 1:
        listed = ", ".join(f"{name} is {dtype}" for name, dtype in dtypes.items())
        raise TypeError(f"{operator}: the dtypes must match, but {listed}")
