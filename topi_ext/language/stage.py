"""A stage is one `te.compute`, with notes that tell the schedules and the host about it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from enum import StrEnum
from typing import Any

from tvm import te
from tvm.ir import Expr

from topi_ext.language.requirements import Requirement
from topi_ext.language.sizes import Shape, as_index, simplified

Key = tuple[int, int]  # see `key_of`

_noted: ContextVar[dict[Key, te.Tensor] | None] = ContextVar("noted", default=None)


class Role(StrEnum):
    """What a stage claims to be. A rule that would replace its formula checks the claim first."""

    PRODUCT = "product"  # rows times a matrix: see `matmul.product`
    PACKED = "packed"  # such a matrix, read out of panels
    PADDING = "padding"  # a border around an image
    IM2COL = "im2col"  # the windows of an image
    PERMUTE = "permute"  # its input with the axes reordered
    RESHAPE = "reshape"  # its input's elements in the same order
    TABLE = "table"  # worked out once and read many times, so never inlined
    WINOGRAD = "winograd"  # the image that Winograd's tiles make up
    STRIPS = "strips"  # a copy of stages that can be worked out a few rows at a time
    SOFTMAX = "softmax"  # the weights of narrow attention: see `rounded_softmax`
    SCATTER = "scatter"  # each term goes to the one result that its condition names
    SCAN = "scan"  # each result has the terms of the one before it, and one more
    COMPACTION = "compaction"  # the positions at which a mask holds
    SORT = "sort"  # the positions of keys in their order
    GREEDY = "greedy"  # whether each item is free of conflict with those kept before it
    RANKS = "ranks"  # part of the formula of one of those five, which no algorithm needs
    RECURRENCE = "recurrence"  # the loop of a recurrent layer
    FOURIER = "fourier"  # a discrete Fourier transform along one axis
    OR_IDENTITY = "or_identity"  # a reduction, with its identity where it has no terms
    FAULT = "fault"  # a status that the host reads: see `first_fault`


# These formulas define a result, and say nothing of what it costs.
SEQUENTIAL = (
    Role.SCATTER,
    Role.SCAN,
    Role.COMPACTION,
    Role.SORT,
    Role.GREEDY,
    Role.RANKS,
    Role.FOURIER,
)


def stage(
    shape: Shape,
    formula: Callable[..., Expr],
    name: str,
    role: Role | None = None,
    *,
    requires: Iterable[Requirement] = (),
    **notes: object,
) -> te.Tensor:
    """`te.compute` over int64 indices, with notes."""
    notes |= {"role": role and role.value, "requires": list(requires) or None}
    attrs = {key: value for key, value in notes.items() if value is not None}
    sizes = [as_index(simplified(size)) for size in shape]
    result = te.compute(sizes, lambda *index: formula(*index), name, attrs=attrs)
    if (noted := _noted.get()) is not None:
        noted[key_of(result)] = result
    return result


@contextmanager
def noting_stages() -> Iterator[dict[Key, te.Tensor]]:
    """Those that are made in the block, which tells them from a user's own `te.compute`."""
    noted: dict[Key, te.Tensor] = {}
    token = _noted.set(noted)
    try:
        yield noted
    finally:
        _noted.reset(token)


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


def stages_of(
    outputs: Iterable[te.Tensor], seen_as: Callable[[te.Tensor], te.Tensor] = lambda tensor: tensor
) -> list[te.Tensor]:
    """The outputs and all that they are computed from, producers first."""
    ordered = []
    seen = set[Key]()
    pending = [(tensor, False) for tensor in reversed(list(outputs))]
    while pending:
        tensor, expanded = pending.pop()
        if expanded:
            ordered.append(tensor)
        elif key_of(tensor) not in seen:
            seen.add(key_of(tensor))
            pending.append((tensor, True))
            pending += [(seen_as(source), False) for source in reversed(tensor.op.input_tensors)]
    return ordered


def key_of(tensor: te.Tensor) -> Key:
    """A tensor's identity: `==` raises on tensors of rank 0."""
    return tensor.op.__chandle__(), tensor.value_index


def requirements_of(outputs: Iterable[te.Tensor]) -> list[Requirement]:
    return [Requirement(*r) for s in stages_of(outputs) for r in note(s, "requires", ())]


def requiring(tensor: te.Tensor, requires: Sequence[Requirement]) -> te.Tensor:
    """`tensor`, for only the sizes that meet `requires`."""
    return stage(tensor.shape, tensor, "checked", requires=requires) if requires else tensor
