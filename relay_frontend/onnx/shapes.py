"""How ONNX's operators spell a shape or a part of one, for the folds and the converters alike."""

from collections.abc import Iterator, Sequence

from tvm import tirx

from relay_frontend.importing.builder import Builder, Refused
from relay_frontend.onnx.values import axis_in
from topi_ext.language.sizes import Shape, Size, ceil_div, is_one, shape_text

MOST_PARTS = 4096  # that one node is unrolled into
_OPEN_END = 2**31 - 1  # exporters spell one with the largest int32, or a larger number


def reshaped(shape: Shape, wanted: Shape, allows_zero: int) -> list[Size]:
    """A 0 keeps that axis's size. A -1 is left for the caller."""
    numbers = [size for size in wanted if isinstance(size, int)]
    keeps = [isinstance(size, int) and size == 0 and not allows_zero for size in wanted]
    if numbers.count(-1) > 1 or min(numbers, default=0) < -1 or any(keeps[len(shape) :]):
        raise ValueError(f"cannot view {shape_text(shape)} as {shape_text(wanted)}")
    return [shape[axis] if keeps[axis] else size for axis, size in enumerate(wanted)]


def squeezed(shape: Shape, axes: Sequence[int] | None) -> list[Size]:
    if axes is None:
        if not all(isinstance(size, int) for size in shape):
            raise Refused("with no axes, of a tensor with a dynamic size")
        return [size for size in shape if not is_one(size)]
    dropped = distinct_axes(len(shape), axes)
    if any(isinstance(shape[axis], int) and shape[axis] != 1 for axis in dropped):
        raise ValueError(f"cannot squeeze axes {tuple(axes)} of {shape_text(shape)}")
    return [size for axis, size in enumerate(shape) if axis not in dropped]


def unsqueezed(shape: Shape, axes: Sequence[int]) -> list[Size]:
    rank = len(shape) + len(axes)
    added, sizes = distinct_axes(rank, axes), iter(shape)
    return [1 if axis in added else next(sizes) for axis in range(rank)]


def flattened(builder: Builder, shape: Shape, axis: int) -> list[Size]:
    cut = axis if axis == len(shape) else axis_in(len(shape), axis)
    return [builder.product(shape[:cut]), builder.product(shape[cut:])]


def distinct_axes(rank: int, axes: Sequence[int]) -> list[int]:
    listed = [axis_in(rank, axis) for axis in axes]
    if len(set(listed)) < len(listed):
        raise ValueError(f"the axes {tuple(axes)} name one twice")
    return listed


def slices(
    builder: Builder,
    shape: Shape,
    starts: Shape | None,
    ends: Shape | None,
    axes: Sequence[int] | None,
    steps: Sequence[int] | None,
) -> Iterator[tuple[int, Size, Size, int]]:
    """Each axis, with its first element, their number and the step."""
    starts, ends = starts or (), ends or ()
    axes = distinct_axes(len(shape), range(len(starts)) if axes is None else axes)
    steps = [1] * len(starts) if steps is None else steps
    if not len(starts) == len(ends) == len(axes) == len(steps) or 0 in steps:
        raise ValueError("it needs a start, an end and a step other than 0 for each axis")
    for axis, start, end, step in zip(axes, starts, ends, steps):
        size = shape[axis]
        step = max(-_OPEN_END, min(step, _OPEN_END))
        if step > 0:
            first, stop = (_clamped(builder, index, size, 0, size) for index in (start, end))
            span = stop - first
        else:
            first = _clamped(builder, start, size, 0, size - 1)
            span = first - _clamped(builder, end, size, -1, size - 1)
        yield axis, first, builder.maximum(builder.simplify(ceil_div(span, abs(step))), 0), step


def _clamped(builder: Builder, index: Size, size: Size, least: int, most: Size) -> Size:
    if not isinstance(index, int):
        index = builder.simplify(tirx.Select(index < 0, index + size, index))
    elif abs(index) >= _OPEN_END and not isinstance(size, int):
        return builder.simplify(most) if index > 0 else builder.minimum(least, most)
    elif index < 0:
        index += size
    return builder.minimum(builder.maximum(index, least), most)


def pieces(builder: Builder, size: Size, given: Shape | None, count: int) -> list[Size]:
    """The sizes that `Split` cuts. With none given they are equal, but for a shorter last one."""
    if given is None:
        if count > MOST_PARTS:
            raise Refused(f"into more than {MOST_PARTS} parts")
        each = builder.simplify(ceil_div(size, count))
        given = [*[each] * (count - 1), builder.simplify(size - each * (count - 1))]
    left = builder.simplify(size - sum(given))
    if (isinstance(left, int) and left) or any(isinstance(n, int) and n < 0 for n in given):
        raise ValueError(f"cannot split a size of {size} into {shape_text(given)}")
    return list(given)
