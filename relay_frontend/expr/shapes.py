"""Operators that change a tensor's shape, or join and part tensors."""

import itertools
from collections.abc import Sequence
from typing import Any

from tvm import relax

from relay_frontend.expr.operands import Call, Ints, typed
from relay_frontend.expr.tree import reading
from relay_frontend.expr.values import TupleWrapper
from relay_frontend.importing import reshaping, slicing
from relay_frontend.importing.tensors import Tensor, rank_of, shape_of
from topi_ext.language.sizes import Shape, Size, is_one, shape_text

# The codes in a new shape, beside 0, which keeps a size, and -1.
_REST, _MERGE, _SPLIT = -2, -3, -4


def reshape(data: Tensor, newshape: Any, allowzero: bool = False) -> Tensor:
    """0 keeps a size, -1 infers one, -2 keeps the rest, -3 merges two and -4 splits one."""
    call = Call("reshape", data)
    codes = call.sizes("newshape", newshape)
    problem = call.error(f"cannot make {shape_text(codes)} of {shape_text(shape_of(data))}")
    try:
        shape = _decoded(call, shape_of(data), codes, allowzero)
    except (IndexError, StopIteration, ZeroDivisionError):
        raise problem from None
    numbers = [size for size in shape if isinstance(size, int)]
    if min(numbers, default=0) < -1 or numbers.count(-1) > 1 or {-1, 0} <= set(numbers):
        raise problem
    return reshaping.reshape(call, data, shape)


def _decoded(call: Call, old: Shape, codes: Shape, allowzero: bool) -> list[Size]:
    shape: list[Size] = []
    axis = 0
    remaining = iter(codes)
    for code in remaining:
        number = code if isinstance(code, int) else None
        if number == _REST:
            shape += old[axis:]
            axis = len(old) - 1
        elif number == _MERGE:
            shape.append(call.product([old[axis], old[axis + 1]]))
            axis += 1
        elif number == _SPLIT:
            first, second = next(remaining), next(remaining)
            first = call.simplify(old[axis] // second) if first == -1 else first
            shape += [first, call.simplify(old[axis] // first) if call.same(second, -1) else second]
        else:
            shape.append(old[axis] if number == 0 and not allowzero else code)
        axis += 1
    return shape


def reshape_like(
    data: Tensor,
    shape_like: Tensor,
    lhs_begin: int = 0,
    lhs_end: int | None = None,
    rhs_begin: int = 0,
    rhs_end: int | None = None,
) -> Tensor:
    call = Call("reshape_like", data, shape_like)
    shape = list(shape_of(data))
    shape[lhs_begin:lhs_end] = shape_of(shape_like)[rhs_begin:rhs_end]
    return reading(call.reshape(data, shape), data, shape_like)


def transpose(data: Tensor, axes: Sequence[int] | None = None) -> Tensor:
    call = Call("transpose", data)
    rank = rank_of(data)
    order = list(range(rank))[::-1] if axes is None else call.axes(axes, rank)
    if len(order) != rank:
        raise call.error(f"axes must name all {rank} axes, not {axes}")
    return call.permute(data, order)


def layout_transform(data: Tensor, src_layout: str, dst_layout: str) -> Tensor:
    return Call("layout_transform", data).relaid(data, src_layout, dst_layout)


def expand_dims(data: Tensor, axis: int, num_newaxis: int = 1) -> Tensor:
    call = Call("expand_dims", data)
    shape = shape_of(data)
    axis = call.axis(axis, len(shape) + 1)
    (count,) = call.counts("num_newaxis", num_newaxis, 1)
    return call.reshape(data, (*shape[:axis], *[1] * count, *shape[axis:]))


def squeeze(data: Tensor, axis: Ints | None = None) -> Tensor:
    call = Call("squeeze", data)
    shape = shape_of(data)
    if axis is None:
        axis = [
            i for i, size in enumerate(call.fixed("size with no axis given", shape)) if size == 1
        ]
    axes = call.axes(axis, len(shape))
    if any(isinstance(shape[i], int) and not is_one(shape[i]) for i in axes):
        raise call.error(f"the axes {axes} of {shape_text(shape)} do not all have size 1")
    return call.reshape(data, [size for i, size in enumerate(shape) if i not in axes])


def broadcast_to(data: Tensor, shape: Any) -> Tensor:
    call = Call("broadcast_to", data)
    sizes = call.sizes("shape", shape)
    if len(sizes) < rank_of(data) or any(isinstance(size, int) and size < 0 for size in sizes):
        raise call.error(f"cannot broadcast {shape_text(shape_of(data))} to {shape_text(sizes)}")
    return call.expand(data, sizes)


def broadcast_to_like(data: Tensor, broadcast_type: Tensor) -> Tensor:
    Call("broadcast_to_like", broadcast_type)
    return reading(broadcast_to(data, shape_of(broadcast_type)), data, broadcast_type)


def tile(data: Tensor, reps: Ints) -> Tensor:
    call = Call("tile", data)
    counts = call.counts("reps", reps)
    return reshaping.tile(call, data, (1,) * (rank_of(data) - len(counts)) + counts)


def repeat(data: Tensor, repeats: int, axis: int) -> Tensor:
    call = Call("repeat", data)
    shape = shape_of(data)
    axis = call.axis(axis, len(shape))
    (count,) = call.counts("repeats", repeats, 1)
    spread = reshaping.unsqueeze(call, data, axis + 1)
    copies = call.expand(spread, (*shape[: axis + 1], count, *shape[axis + 1 :]))
    return reshaping.flatten(call, copies, axis, axis + 1)


def concatenate(data: Any, axis: int) -> Tensor:
    call, parts = _parts("concatenate", data)
    return call.emit(reshaping.concat(call, parts, call.axis(axis, rank_of(parts[0]))))


def stack(data: Any, axis: int) -> Tensor:
    call, parts = _parts("stack", data)
    axis = call.axis(axis, rank_of(parts[0]) + 1)
    return call.emit(
        reshaping.concat(call, [reshaping.unsqueeze(call, x, axis) for x in parts], axis)
    )


def _parts(name: str, data: Any) -> tuple[Call, list[Tensor]]:
    if isinstance(data, relax.Expr):
        count = len(getattr(typed(data, name).ty, "fields", ()))
        data = [data[i] for i in range(count)]
    if not (parts := list(data)):
        raise ValueError(f"{name} takes a list or a tuple of at least one tensor")
    call = Call(name, *parts)
    call.require_one_dtype(*parts)
    return call, parts


def split(data: Tensor, indices_or_sections: Ints, axis: int = 0) -> TupleWrapper:
    call = Call("split", data)
    axis = call.axis(axis, rank_of(data))
    cuts = call.known("indices_or_sections", indices_or_sections)
    if isinstance(cuts, int):
        (size,) = call.fixed("size to share out", [shape_of(data)[axis]])
        if cuts < 1 or size % cuts:
            raise call.error(f"cannot split {size} into {cuts} equal sections")
        return TupleWrapper(slicing.split(call, data, [size // cuts] * cuts, axis))
    bounds = [0, *call.ints("indices", cuts)]
    if bounds != sorted(bounds):
        raise call.error(f"the indices must rise from 0, not {cuts}")
    pairs = itertools.pairwise([*bounds, None])
    return TupleWrapper([slicing.slice_axis(call, data, axis, *pair) for pair in pairs])
