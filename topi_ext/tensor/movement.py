"""Operators that move elements or make them up, with no arithmetic on data."""

import functools
from collections.abc import Sequence

from tvm import te
from tvm.ir import Expr

from topi_ext.language.dtypes import is_float_type
from topi_ext.language.expressions import dtype_of
from topi_ext.language.matching import is_declared_by
from topi_ext.language.requirements import require, require_equal
from topi_ext.language.sizes import (
    Shape,
    Size,
    as_index,
    is_one,
    ravel,
    same,
    shape_of,
    shape_text,
    unravel,
    volume,
)
from topi_ext.language.stage import Role, note, role_of, stage, table_of
from topi_ext.scalars.arithmetic import Scalar, add, constant


def inverse(axes: Sequence[int]) -> tuple[int, ...]:
    return tuple(sorted(range(len(axes)), key=axes.__getitem__))


def permute(data: te.Tensor, axes: Sequence[int]) -> te.Tensor:
    if sorted(axes) != list(range(data.ndim)):
        raise ValueError(f"permute: {tuple(axes)} is not an order of {data.ndim} axes")
    shape = shape_of(data)
    back = inverse(axes)
    return stage(
        [shape[axis] for axis in axes],
        lambda *at: data(*(at[axis] for axis in back)),
        "permute",
        Role.PERMUTE,
        axes=list(axes),
    )


def is_permutation(tensor: te.Tensor) -> bool:
    """Whether `tensor` is a `permute` of its input, by the axes in its notes."""
    return is_declared_by(
        tensor, Role.PERMUTE, lambda data: permute(data, list(note(tensor, "axes")))
    )


def view(data: te.Tensor, axes: Sequence[int]) -> te.Tensor:
    """As `permute`, but with no stage at all where the orders cancel."""
    if is_permutation(data):
        axes = [note(data, "axes")[axis] for axis in axes]
        (data,) = data.op.input_tensors
    return data if list(axes) == sorted(axes) else permute(data, axes)


def contiguous(data: te.Tensor) -> te.Tensor:
    """`data`, stored in its own order if it is only a view in another."""
    return table_of(data) if role_of(data) == Role.PERMUTE else data


def channels_last(image: te.Tensor, layout: str) -> te.Tensor:
    """An image in `layout` as (batch, ..., channels)."""
    return view(image, _to_channels_last(image.ndim, layout))


def in_layout(image: te.Tensor, layout: str) -> te.Tensor:
    """A (batch, ..., channels) image in `layout`."""
    return view(image, inverse(_to_channels_last(image.ndim, layout)))


def _to_channels_last(rank: int, layout: str) -> Sequence[int]:
    if layout not in ("NCHW", "NHWC"):
        raise ValueError(f'layout must be "NCHW" or "NHWC", not {layout!r}')
    return range(rank) if layout == "NHWC" else (0, *range(2, rank), 1)


def reshape(data: te.Tensor, shape: Shape) -> te.Tensor:
    old = shape_of(data)
    kept, new = ([size for size in sizes if not is_one(size)] for sizes in (old, shape))
    if len(kept) == len(new) and all(map(same, kept, new)):

        def element(*at: Expr) -> Expr:
            varying = iter(i for i, size in zip(at, shape, strict=True) if not is_one(size))
            return data(*(0 if is_one(size) else next(varying) for size in old))

        return stage(shape, element, "squeeze")
    message = f"reshape: cannot view {shape_text(old)} as {shape_text(shape)}"
    return stage(
        shape,
        lambda *at: data(*unravel(ravel(at, shape), old)),
        "reshape",
        Role.RESHAPE,
        requires=require_equal(volume(old), volume(shape), message),
        sizes=list(shape),
    )


def is_reshape(tensor: te.Tensor) -> bool:
    """Whether `tensor` has its input's elements in their order, so that it needs no memory."""
    return is_declared_by(
        tensor, Role.RESHAPE, lambda data: reshape(data, list(note(tensor, "sizes")))
    )


def broadcast_read(data: te.Tensor, at: Sequence[Expr]) -> Expr:
    """The element of `data` that broadcasting puts at `at`."""
    trailing = zip(at[len(at) - data.ndim :], shape_of(data), strict=True)
    return data(*(0 if is_one(size) else i for i, size in trailing))


def expand(data: te.Tensor, shape: Shape) -> te.Tensor:
    message = f"expand: cannot broadcast {shape_text(data.shape)} to {shape_text(shape)}"
    requires = require(data.ndim <= len(shape), message)
    for old, new in zip(reversed(shape_of(data)), reversed(shape), strict=False):
        requires += [] if is_one(old) else require_equal(old, new, message)
    return stage(shape, lambda *at: broadcast_read(data, at), "expand", requires=requires)


def replaced(values: Sequence[Size], axis: int, value: Size) -> list[Size]:
    return [*values[:axis], value, *values[axis + 1 :]]


def strided_slice(
    data: te.Tensor, axis: int, start: Size, length: Size, step: int = 1
) -> te.Tensor:
    """`length` elements along `axis`. The step may be negative."""
    shape = shape_of(data)
    last = start + (length - 1) * step
    message = (
        f"slice: elements {start} to {last} do not lie in axis {axis} of {shape_text(data.shape)}"
    )
    ends = [as_index(start), as_index(last)]
    inside = te.all(length > as_index(0), *(te.all(end >= 0, end < shape[axis]) for end in ends))
    return stage(
        replaced(shape, axis, length),
        lambda *at: data(*replaced(at, axis, start + at[axis] * step)),
        "slice",
        requires=require(te.any(as_index(length).equal(0), inside), message),
    )


def concat(*parts: te.Tensor, axis: int) -> te.Tensor:
    shapes = [shape_of(part) for part in parts]
    message = f"concat: {', '.join(map(shape_text, shapes))} must match outside axis {axis}"
    requires = require(len({(part.ndim, dtype_of(part)) for part in parts}) == 1, message)
    for shape in shapes[1:]:
        for a, b in zip(replaced(shapes[0], axis, 0), replaced(shape, axis, 0), strict=True):
            requires += require_equal(a, b, message)
    starts: list[Size] = [0]
    for shape in shapes:
        starts.append(starts[-1] + shape[axis])

    def element(at: Sequence[Expr], low: int, high: int) -> Expr:
        if high - low == 1:
            return parts[low](*replaced(at, axis, at[axis] - starts[low]))
        middle = (low + high) // 2
        halves = element(at, low, middle), element(at, middle, high)
        return te.if_then_else(at[axis] < starts[middle], *halves)

    joined = replaced(shapes[0], axis, starts[-1])
    return stage(joined, lambda *at: element(at, 0, len(parts)), "concat", requires=requires)


def read_or(data: te.Tensor, at: Shape, fill: Expr, axes: Sequence[int]) -> Expr:
    """`data[at]`, or `fill` where an index along one of `axes` falls outside."""
    shape = shape_of(data)
    tests = [test for axis in axes for test in (at[axis] >= 0, at[axis] < shape[axis])]
    return te.if_then_else(te.all(*tests), data(*at), fill) if tests else data(*at)


def pad(data: te.Tensor, before: Shape, after: Shape, value: Scalar = 0) -> te.Tensor:
    """A border of `value` along each axis. A negative amount crops."""
    shape = [a + size + b for a, size, b in zip(before, shape_of(data), after, strict=True)]
    axes = [i for i in range(data.ndim) if not (same(before[i], 0) and same(after[i], 0))]
    fill = constant(value, dtype_of(data))
    message = f"pad: cropping {shape_text(data.shape)} leaves a negative size, {shape_text(shape)}"
    is_plain = all(isinstance(n, int) and n >= 0 for n in (*before, *after))
    return stage(
        shape,
        lambda *at: read_or(data, [i - a for i, a in zip(at, before, strict=True)], fill, axes),
        "pad",
        Role.PADDING,
        widths=[list(before), list(after)] if is_plain else None,
        requires=[r for axis in axes for r in require(shape[axis] >= 0, message)],
    )


def place(data: te.Tensor, before: Sequence[int], after: Sequence[int]) -> te.Tensor:
    """`pad`, with a border that a kernel need not write, because other kernels do."""
    shape = [a + size + b for a, size, b in zip(before, shape_of(data), after, strict=True)]
    zero = constant(0, dtype_of(data))
    axes = range(data.ndim)

    def element(*at: Expr) -> Expr:
        return read_or(data, [i - a for i, a in zip(at, before, strict=True)], zero, axes)

    widths = [list(before), list(after)]
    return stage(shape, element, "place", Role.PADDING, widths=widths, is_shared=True)


def overlay(*placed: te.Tensor) -> te.Tensor:
    """Parts that were each `place`d in one shape. They share its memory, so it takes no kernel."""

    def element(*at: Expr) -> Expr:
        return functools.reduce(add, (part(*at) for part in placed))

    return stage(placed[0].shape, element, "overlay")


def full(shape: Shape, value: Scalar, dtype: str) -> te.Tensor:
    message = f"full: {shape_text(shape)} has a negative size"
    requires = [r for size in shape for r in require(size >= 0, message)]
    return stage(shape, lambda *_: constant(value, dtype), "full", requires=requires)


def arange(length: Size, start: Scalar, step: Scalar, dtype: str) -> te.Tensor:
    wide = "float64" if is_float_type(dtype) else "int64"  # as PyTorch accumulates
    return stage(
        [length],
        lambda i: (constant(start, wide) + i.astype(wide) * constant(step, wide)).astype(dtype),
        "arange",
        requires=require(length >= 0, f"arange: the length {length} is negative"),
    )
