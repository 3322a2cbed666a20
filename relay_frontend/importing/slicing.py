"""Reading and replacing parts of an axis, with Python's rules for negative and large indices."""

import itertools
from collections.abc import Sequence

from tvm import tirx

from relay_frontend.importing.builder import LARGEST_SIZE, Builder, Refused
from relay_frontend.importing.reshaping import concat, flatten, unsqueeze
from relay_frontend.importing.tensors import Tensor, axis_of, rank_of, shape_of
from relay_frontend.op import movement
from topi_ext.language.sizes import Shape, Size


def slice_axis(
    builder: Builder, x: Tensor, dim: int, start: Size | None, end: Size | None, step: int = 1
) -> Tensor:
    """`step` is positive."""
    axis = axis_of(x, dim)
    first, stop = _bounds(builder, shape_of(x)[axis], start, end, step)
    length = builder.simplify((stop - first + step - 1) // step)
    return narrow(builder, x, axis, first, length, step)


def narrow(
    builder: Builder, x: Tensor, axis: int, start: Size, length: Size, step: int = 1
) -> Tensor:
    """`length` elements from `start` on, all of which must exist."""
    if step == 1 and builder.same(length, shape_of(x)[axis]):
        return x
    return builder.emit(movement.strided_slice(x, axis=axis, start=start, length=length, step=step))


def select(builder: Builder, x: Tensor, dim: int, index: Size) -> Tensor:
    shape = shape_of(x)
    axis = axis_of(x, dim)
    start = _from_front(builder, index, shape[axis])
    is_whole = builder.same(start, 0) and builder.same(shape[axis], 1)
    # Not `narrow`, which takes any start in an axis of size 1 for granted.
    selected = x if is_whole else builder.emit(movement.strided_slice(x, axis, start, 1))
    return builder.reshape(selected, (*shape[:axis], *shape[axis + 1 :]))


def split(builder: Builder, x: Tensor, sizes: Shape, dim: int) -> list[Tensor]:
    starts = map(builder.simplify, itertools.accumulate(sizes, initial=0))
    return [narrow(builder, x, axis_of(x, dim), start, size) for start, size in zip(starts, sizes)]


def with_slice(
    builder: Builder,
    x: Tensor,
    source: Tensor,
    dim: int,
    start: Size | None,
    end: Size | None,
    step: int = 1,
) -> Tensor:
    """`x`, with `source` in place of what `slice_axis` reads."""
    axis = axis_of(x, dim)
    first, stop = _bounds(builder, shape_of(x)[axis], start, end, step)
    if step == 1:
        return _replace(builder, x, source, axis, first, stop)
    return movement.with_slice(x, builder.cast(source), axis=axis, start=first, step=step)


def with_selected(builder: Builder, x: Tensor, source: Tensor, dim: int, index: Size) -> Tensor:
    """`x`, with `source` in place of what `select` reads."""
    axis = axis_of(x, dim)
    first = _from_front(builder, index, shape_of(x)[axis])
    return _replace(builder, x, unsqueeze(builder, source, axis), axis, first, first + 1)


def flip(builder: Builder, x: Tensor, dims: Sequence[int]) -> Tensor:
    for axis in (axis_of(x, dim) for dim in dims if rank_of(x)):
        size = shape_of(x)[axis]
        x = narrow(builder, x, axis, builder.simplify(size - 1), size, -1)
    return x


def roll(builder: Builder, x: Tensor, shifts: Shape, dims: Sequence[int]) -> Tensor:
    """With no `dims`, of the flattened tensor."""
    if not dims:
        return builder.reshape(roll(builder, flatten(builder, x), shifts, [0]), shape_of(x))
    by_axis = [
        builder.simplify(sum(shift for shift, dim in zip(shifts, dims) if axis_of(x, dim) == axis))
        for axis in range(rank_of(x))
    ]
    return builder.emit(movement.roll(x, shifts=tuple(by_axis)))


def _from_front(builder: Builder, index: Size, size: Size) -> Size:
    if isinstance(index, int):
        return builder.simplify(index + size) if index < 0 else index
    return builder.simplify(tirx.Select(index < 0, index + size, index))


def _bounds(
    builder: Builder, size: Size, start: Size | None, end: Size | None, step: int
) -> tuple[Size, Size]:
    """A slice's bounds as Python clamps them, with the second no less than the first."""
    if not isinstance(step, int):
        raise Refused("with a dynamic step")

    def clamped(index: Size) -> Size:
        if isinstance(index, int) and abs(index) >= LARGEST_SIZE:  # how exporters spell an open end
            return size if index > 0 else 0
        return builder.minimum(builder.maximum(_from_front(builder, index, size), 0), size)

    first = 0 if start is None else clamped(start)
    return first, size if end is None else builder.maximum(clamped(end), first)


def _replace(
    builder: Builder, x: Tensor, source: Tensor, axis: int, first: Size, stop: Size
) -> Tensor:
    """`x` with `source` in place of its elements from `first` to `stop` along `axis`."""

    def kept(start: Size, length: Size) -> list[Tensor]:
        return [] if builder.same(length, 0) else [narrow(builder, x, axis, start, length)]

    head = kept(0, first)
    tail = kept(builder.simplify(stop), builder.simplify(shape_of(x)[axis] - stop))
    joined = builder.emit(concat(builder, [*head, source, *tail], axis))
    return builder.reshape(joined, shape_of(x))
