"""Views, joins, slices and padding: operators that move elements and compute nothing."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

from tvm import tirx

from relay_frontend.op import movement
from relay_frontend.pytorch.importer.converters.context import (
    Context,
    Size,
    Tensor,
    axis_of,
    rank_of,
    shape_of,
)
from relay_frontend.pytorch.importer.converters.registry import Refused, converts
from topi_ext.language.sizes import is_one
from topi_ext.tensor.movement import inverse

_TO_THE_END = 2**62  # ATen spells an open slice with the largest int64

converts("alias", "detach", "clone", "contiguous", "lift_fresh_copy")(lambda ctx, x, **_: x)
converts("permute")(lambda ctx, x, dims: ctx.permute(x, [axis_of(x, dim) for dim in dims]))
converts("t")(lambda ctx, x: ctx.permute(x, range(rank_of(x))[::-1]))
converts("view_as", "reshape_as")(lambda ctx, x, other: ctx.reshape(x, shape_of(other)))
converts("expand_as")(lambda ctx, x, other: ctx.expand(x, shape_of(other)))


@converts("view", "reshape", "_unsafe_view")
def reshape(ctx: Context, x: Tensor, shape: Sequence[Size]) -> Tensor:
    given = [size for size in shape if not _is_open(size)]
    if len(given) == len(shape):
        return ctx.reshape(x, shape)
    # Cancel equal factors first: the analyzer cannot divide by a symbol.
    remaining, divisors = list(shape_of(x)), []
    for size in given:
        match = next((i for i, other in enumerate(remaining) if ctx.same(size, other)), None)
        if match is None:
            divisors.append(size)
        else:
            del remaining[match]
    inferred = ctx.simplify(ctx.product(remaining) // ctx.product(divisors))
    return ctx.reshape(x, [inferred if _is_open(size) else size for size in shape])


@converts("flatten.using_ints")
def flatten(ctx: Context, x: Tensor, first: int, last: int) -> Tensor:
    shape, start, stop = shape_of(x), axis_of(x, first), axis_of(x, last) + 1
    return ctx.reshape(x, (*shape[:start], ctx.product(shape[start:stop]), *shape[stop:]))


@converts("unsqueeze")
def unsqueeze(ctx: Context, x: Tensor, dim: int) -> Tensor:
    shape, axis = shape_of(x), dim % (rank_of(x) + 1)
    return ctx.reshape(x, (*shape[:axis], 1, *shape[axis:]))


@converts("squeeze", "squeeze.dim", "squeeze.dims")
def squeeze(ctx: Context, x: Tensor, dims: int | Sequence[int] | None = None) -> Tensor:
    dims = range(rank_of(x)) if dims is None else [dims] if isinstance(dims, int) else dims
    axes, shape = {axis_of(x, dim) for dim in dims}, shape_of(x)
    for axis, size in enumerate(ctx.traced_args[0].shape):
        if axis in axes and not is_one(shape[axis]):
            ctx.require(size != 1, "squeeze would drop an axis that the compiled model keeps")
    return ctx.reshape(x, [s for axis, s in enumerate(shape) if not (axis in axes and is_one(s))])


@converts("transpose.int")
def transpose(ctx: Context, x: Tensor, first: int, second: int) -> Tensor:
    swap = {axis_of(x, first): axis_of(x, second), axis_of(x, second): axis_of(x, first)}
    return ctx.permute(x, [swap.get(axis, axis) for axis in range(rank_of(x))])


@converts("expand")
def expand(ctx: Context, x: Tensor, shape: Sequence[Size], **_: Any) -> Tensor:
    own = (1,) * (len(shape) - rank_of(x)) + shape_of(x)
    return ctx.expand(x, [kept if _is_open(size) else size for size, kept in zip(shape, own)])


@converts("repeat")
def repeat(ctx: Context, x: Tensor, repeats: Sequence[Size]) -> Tensor:
    own = (1,) * (len(repeats) - rank_of(x)) + shape_of(x)
    spread = ctx.reshape(x, [part for size in own for part in (1, size)])
    copies = ctx.expand(spread, [part for pair in zip(repeats, own) for part in pair])
    return ctx.reshape(copies, [ctx.product(pair) for pair in zip(repeats, own)])


@converts("copy")
def copy(ctx: Context, x: Tensor, source: Tensor, _non_blocking: bool) -> Tensor:
    source = ctx.cast(source) if hasattr(source, "ty") else ctx.full((), source)
    return ctx.expand(source, shape_of(x))


@converts("cat", "concat", "concatenate")
def cat(ctx: Context, tensors: Sequence[Tensor], dim: int) -> Tensor:
    rank = ctx.traced.dim()
    parts = [ctx.cast(x) for x in tensors if rank_of(x) == rank]  # PyTorch skips an empty vector
    return parts[0] if len(parts) == 1 else movement.concat(*parts, axis=dim % rank)


@converts("stack")
def stack(ctx: Context, tensors: Sequence[Tensor], dim: int) -> Tensor:
    return cat(ctx, [unsqueeze(ctx, x, dim) for x in tensors], dim)


@converts("slice.Tensor")
def slice_(ctx: Context, x: Tensor, dim: int, start: Size, end: Size, step: int) -> Tensor:
    axis = axis_of(x, dim)
    first, stop = _bounds(ctx, shape_of(x)[axis], start, end, step)
    return _take(ctx, x, axis, first, ctx.simplify((stop - first + step - 1) // step), step)


@converts("select.int")
def select(ctx: Context, x: Tensor, dim: int, index: Size) -> Tensor:
    shape, axis = shape_of(x), axis_of(x, dim)
    return _select(ctx, x, axis, _from_front(ctx, index, shape[axis]))


@converts("unbind.int")
def unbind(ctx: Context, x: Tensor, dim: int) -> list[Tensor]:
    return [_select(ctx, x, axis_of(x, dim), index) for index in range(len(ctx.traced))]


@converts("split_with_sizes", "split.sizes")
def split(ctx: Context, x: Tensor, sizes: Sequence[Size], dim: int) -> list[Tensor]:
    starts = map(ctx.simplify, itertools.accumulate(sizes, initial=0))
    return [_take(ctx, x, axis_of(x, dim), start, size) for start, size in zip(starts, sizes)]


@converts("slice_scatter")
def slice_scatter(
    ctx: Context, x: Tensor, source: Tensor, dim: int, start: Size, end: Size, step: int
) -> Tensor:
    axis = axis_of(x, dim)
    first, stop = _bounds(ctx, shape_of(x)[axis], start, end, step)
    if step == 1:
        return _replace(ctx, x, source, axis, first, stop)
    return movement.with_slice(x, ctx.cast(source), axis=axis, start=first, step=step)


@converts("select_scatter")
def select_scatter(ctx: Context, x: Tensor, source: Tensor, dim: int, index: Size) -> Tensor:
    axis = axis_of(x, dim)
    first = _from_front(ctx, index, shape_of(x)[axis])
    return _replace(ctx, x, unsqueeze(ctx, source, axis), axis, first, first + 1)


@converts("flip")
def flip(ctx: Context, x: Tensor, dims: Sequence[int]) -> Tensor:
    for axis in (axis_of(x, dim) for dim in dims if rank_of(x)):
        size = shape_of(x)[axis]
        x = _take(ctx, x, axis, ctx.simplify(size - 1), size, -1)
    return x


@converts("roll")
def roll(ctx: Context, x: Tensor, shifts: Sequence[Size], dims: Sequence[int]) -> Tensor:
    if not dims:
        flat = ctx.reshape(x, [ctx.product(shape_of(x))])
        return ctx.reshape(roll(ctx, flat, shifts, [0]), shape_of(x))
    by_axis = [
        ctx.simplify(sum(shift for shift, dim in zip(shifts, dims) if axis_of(x, dim) == axis))
        for axis in range(rank_of(x))
    ]
    return ctx.emit(movement.roll(x, shifts=tuple(by_axis)))


@converts("unfold", "unfold_copy")
def unfold(ctx: Context, x: Tensor, dim: int, size: Size, step: int) -> Tensor:
    if not rank_of(x):
        return ctx.expand(x, [size])
    return movement.sliding(x, axis=axis_of(x, dim), size=size, step=step)


@converts("diagonal", "diagonal_copy")
def diagonal(ctx: Context, x: Tensor, offset: int, first: int, second: int) -> Tensor:
    return movement.diagonal(ctx.permute(x, _ending_in(x, first, second)), offset=offset)


@converts("diagonal_scatter")
def diagonal_scatter(
    ctx: Context, x: Tensor, source: Tensor, offset: int, first: int, second: int
) -> Tensor:
    axes = _ending_in(x, first, second)
    result = movement.with_diagonal(ctx.permute(x, axes), ctx.cast(source), offset=offset)
    return ctx.permute(ctx.emit(result), inverse(axes))


@converts("pad")
def pad(ctx: Context, x: Tensor, widths: Sequence[Size], mode: str, value: Any) -> Tensor:
    if mode == "constant":
        return constant_pad(ctx, x, widths, 0 if value is None else value)
    if mode == "circular":  # this mode crops first, and wraps what is left
        crops = [ctx.minimum(width, 0) for width in widths]
        if not all(ctx.same(crop, 0) for crop in crops):
            x = ctx.emit(constant_pad(ctx, x, crops, 0))
        widths = [ctx.maximum(width, 0) for width in widths]
    return movement.extend(x, **_borders(x, widths), mode=mode)


for _rank in (1, 2, 3):
    converts(f"reflection_pad{_rank}d")(functools.partial(pad, mode="reflect", value=None))
    converts(f"replication_pad{_rank}d")(functools.partial(pad, mode="replicate", value=None))
converts("_pad_circular")(functools.partial(pad, mode="circular", value=None))


@converts("constant_pad_nd")
def constant_pad(ctx: Context, x: Tensor, widths: Sequence[Size], value: Any) -> Tensor:
    return movement.pad(x, **_borders(x, widths), value=value)


def _borders(x: Tensor, widths: Sequence[Size]) -> dict[str, tuple[Size, ...]]:
    """The widths come in pairs from the last axis back, and a negative one crops."""
    widths = [*widths, *[0] * (2 * rank_of(x) - len(widths))]
    return {"before": tuple(widths[-2::-2]), "after": tuple(widths[::-2])}


def _ending_in(x: Tensor, *dims: int) -> list[int]:
    last = [axis_of(x, dim) for dim in dims]
    return [*(axis for axis in range(rank_of(x)) if axis not in last), *last]


def _is_open(size: Size) -> bool:
    return isinstance(size, int) and size == -1


def _from_front(ctx: Context, index: Size, size: Size) -> Size:
    if isinstance(index, int):
        return ctx.simplify(index + size) if index < 0 else index
    return ctx.simplify(tirx.Select(index < 0, index + size, index))


def _bounds(ctx: Context, size: Size, start: Size, end: Size, step: int) -> tuple[Size, Size]:
    """A slice's bounds as Python clamps them, with the second no less than the first."""
    if not isinstance(step, int):
        raise Refused("with a dynamic step")

    def clamped(index: Size) -> Size:
        if isinstance(index, int) and abs(index) >= _TO_THE_END:
            return size if index > 0 else 0
        return ctx.minimum(ctx.maximum(_from_front(ctx, index, size), 0), size)

    first = 0 if start is None else clamped(start)
    return first, size if end is None else ctx.maximum(clamped(end), first)


def _take(ctx: Context, x: Tensor, axis: int, start: Size, length: Size, step: int = 1) -> Tensor:
    if step == 1 and ctx.same(length, shape_of(x)[axis]):
        return x
    return ctx.emit(movement.strided_slice(x, axis=axis, start=start, length=length, step=step))


def _select(ctx: Context, x: Tensor, axis: int, index: Size) -> Tensor:
    shape = shape_of(x)
    return ctx.reshape(_take(ctx, x, axis, index, 1), (*shape[:axis], *shape[axis + 1 :]))


def _replace(ctx: Context, x: Tensor, source: Tensor, axis: int, first: Size, stop: Size) -> Tensor:
    """`x` with `source` in place of its elements from `first` to `stop` along `axis`."""
    spans = (0, first), (ctx.simplify(stop), ctx.simplify(shape_of(x)[axis] - stop))
    head, tail = ([] if ctx.same(n, 0) else [_take(ctx, x, axis, at, n)] for at, n in spans)
    joined = ctx.emit(cat(ctx, [*head, source, *tail], axis))
    return ctx.reshape(joined, shape_of(x))
