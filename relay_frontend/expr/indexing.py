"""Operators that pick or order elements."""

from collections.abc import Sequence
from typing import Any

from relay_frontend.expr.operands import Call
from relay_frontend.expr.tree import reading
from relay_frontend.expr.values import TupleWrapper
from relay_frontend.importing import gathering, reducing, reshaping, slicing
from relay_frontend.importing.tensors import Tensor, dtype_of, rank_of, shape_of
from topi_ext.language.sizes import shape_text


def strided_slice(
    data: Tensor,
    begin: Any,
    end: Any,
    strides: Any = None,
    axes: Sequence[int] | None = None,
    slice_mode: str = "end",
) -> Tensor:
    """With `slice_mode="size"`, `end` has lengths, of which -1 means all that is left."""
    call = Call("strided_slice", data)
    call.choice("slice_mode", slice_mode, ("end", "size"))
    starts, ends = call.ints("begin", begin), call.ints("end", end)
    steps = () if strides is None or slice_mode == "size" else call.ints("strides", strides)
    listed = range(rank_of(data)) if axes is None else call.axes(axes, rank_of(data))
    if max(len(starts), len(ends)) > len(listed) or 0 in steps:
        raise call.error(
            f"cannot take {starts} to {ends} by {steps} from {shape_text(shape_of(data))}"
        )
    for place, axis in enumerate(listed):
        start, stop, step = (
            part[place] if place < len(part) else None for part in (starts, ends, steps)
        )
        size = shape_of(data)[axis]
        if slice_mode == "size":
            data = slicing.slice_axis(call, data, axis, start, None)
            start, stop = 0, None if stop is None or stop < 0 else stop
        if (step or 1) > 0:
            data = slicing.slice_axis(call, data, axis, start, stop, step or 1)
        else:
            (length,) = call.fixed("size under a negative stride", [size])
            picked = range(length)[start:stop:step]
            data = slicing.narrow(call, data, axis, max(picked.start, 0), len(picked), picked.step)
    return data


def slice_like(data: Tensor, shape_like: Tensor, axes: Sequence[int] | None = None) -> Tensor:
    call = Call("slice_like", data, shape_like)
    rank = min(rank_of(data), rank_of(shape_like))
    for axis in range(rank) if axes is None else call.axes(axes, rank_of(data)):
        sizes = call.fixed("size", [shape_of(x)[axis] for x in (data, shape_like) if axis < rank])
        if not sizes or sizes[1] > sizes[0]:
            raise call.error(f"{shape_like.ty} does not fit in {data.ty} along axis {axis}")
        data = slicing.narrow(call, data, axis, 0, sizes[1])
    return reading(data, data, shape_like)


def reverse(data: Tensor, axis: int) -> Tensor:
    call = Call("reverse", data)
    return slicing.flip(call, data, [call.axis(axis, rank_of(data))])


def take(
    data: Tensor, indices: Tensor, axis: int | None = None, batch_dims: int = 0, mode: str = "clip"
) -> Tensor:
    """With `mode="fast"`, an index that is out of range is an error of the run."""
    call = Call("take", data, indices)
    call.choice("mode", mode, ("clip", "wrap", "fast"))
    if batch_dims:
        raise call.refusal("batch_dims")
    if axis is None:
        data = reshaping.flatten(call, data)
    axis = call.axis(axis or 0, rank_of(data))
    size = shape_of(data)[axis]
    index = _integers(call, indices)
    if mode == "clip":
        index = call.apply("clamp", index, 0, size - 1, dtype="int64")
    elif mode == "wrap":
        index = call.apply("remainder", index, call.maximum(size, 1), dtype="int64")
    places = gathering.places_indexed(call, data, [*[None] * axis, index], wraps=False)
    return gathering.gathered(call, data, places)


def gather(data: Tensor, axis: int, indices: Tensor) -> Tensor:
    call = Call("gather", data, indices)
    if rank_of(data) != rank_of(indices):
        raise call.error(f"the indices must have rank {rank_of(data)}, not {rank_of(indices)}")
    axis = call.axis(axis, rank_of(data))
    for other, (size, count) in enumerate(zip(shape_of(data), shape_of(indices))):
        if other != axis and not call.same(call.minimum(size, count), count):
            raise call.error(f"{indices.ty} may be larger than {data.ty} along axis {other}")
    return gathering.gathered(
        call, data, gathering.places_along(call, data, axis, _integers(call, indices))
    )


def gather_nd(
    data: Tensor, indices: Tensor, batch_dims: int = 0, index_rank: int | None = None
) -> Tensor:
    """The first axis of `indices` runs along those of `data`."""
    call = Call("gather_nd", data, indices)
    if batch_dims:
        raise call.refusal("batch_dims")
    counts = call.fixed("number of indexed axes", shape_of(indices)[:1])
    if not counts or not 0 < counts[0] <= rank_of(data):
        raise call.error(f"{indices.ty} cannot index {data.ty}")
    rows = [slicing.select(call, _integers(call, indices), 0, i) for i in range(counts[0])]
    return gathering.gathered(call, data, gathering.places_indexed(call, data, rows))


def adv_index(inputs: Sequence[Tensor]) -> Tensor:
    """The first, indexed by the others as in NumPy."""
    call = Call("adv_index", *inputs)
    data, *indices = inputs
    if not 0 < len(indices) <= rank_of(data):
        raise call.error(f"{len(indices)} indices cannot index {data.ty}")
    places = gathering.places_indexed(call, data, [_integers(call, index) for index in indices])
    return gathering.gathered(call, data, places)


def sort(data: Tensor, axis: int = -1, is_ascend: bool = True) -> Tensor:
    call = Call("sort", data)
    return reducing.sort(call, data, call.axis(axis, rank_of(data)), not is_ascend)[0]


def argsort(data: Tensor, axis: int = -1, is_ascend: bool = True, dtype: str = "int32") -> Tensor:
    call = Call("argsort", data, dtype=dtype)
    return call.cast(reducing.sort(call, data, call.axis(axis, rank_of(data)), not is_ascend)[1])


def topk(
    data: Tensor,
    k: int = 1,
    axis: int = -1,
    ret_type: str = "both",
    is_ascend: bool = False,
    dtype: str = "int32",
) -> Tensor:
    """A `k` below 1 means all."""
    call = Call("topk", data, dtype=dtype)
    call.choice("ret_type", ret_type, ("both", "values", "indices"))
    (count,) = call.ints("k", k, 1)
    axis = call.axis(axis, rank_of(data))
    values, places = reducing.sort(call, data, axis, not is_ascend, count if count > 0 else None)
    results = {"values": values, "indices": call.cast(places)}
    return TupleWrapper(list(results.values())) if ret_type == "both" else results[ret_type]


def _integers(call: Call, indices: Tensor) -> Tensor:
    if "int" not in dtype_of(indices):
        raise TypeError(f"{call.name}: the indices must be integers, not {dtype_of(indices)}")
    return call.cast(indices, "int64")
