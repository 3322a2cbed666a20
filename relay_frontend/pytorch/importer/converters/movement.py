"""Views, joins, slices and padding: operators that move elements and compute nothing."""

import functools
from collections.abc import Sequence
from typing import Any

from relay_frontend.importing import (
    reshaping,
    slicing,
    windows,
)
from relay_frontend.importing.tensors import (
    Operand,
    Tensor,
    axis_of,
    rank_of,
    shape_of,
)
from relay_frontend.op import indexing, movement
from relay_frontend.pytorch.importer.converters.interface import Context, converts
from topi_ext.language.sizes import Shape, Size, is_one
from topi_ext.tensor.movement import inverse

converts("alias", "detach", "clone", "contiguous", "lift_fresh_copy")(lambda ctx, x, **_: x)
converts("permute")(lambda ctx, x, dims: ctx.permute(x, [axis_of(x, dim) for dim in dims]))
converts("t")(lambda ctx, x: ctx.permute(x, range(rank_of(x))[::-1]))
converts("view_as", "reshape_as")(lambda ctx, x, other: ctx.reshape(x, shape_of(other)))
converts("expand_as")(lambda ctx, x, other: ctx.expand(x, shape_of(other)))
converts("view", "reshape", "_unsafe_view")(reshaping.reshape)
converts("flatten.using_ints")(reshaping.flatten)
converts("unsqueeze")(reshaping.unsqueeze)
converts("transpose.int")(reshaping.swap_axes)
converts("repeat")(reshaping.tile)
converts("slice.Tensor")(slicing.slice_axis)
converts("select.int")(slicing.select)
converts("split_with_sizes", "split.sizes")(slicing.split)
converts("slice_scatter")(slicing.with_slice)
converts("select_scatter")(slicing.with_selected)
converts("flip")(slicing.flip)
converts("roll")(slicing.roll)


@converts("expand")
def expand(ctx: Context, x: Tensor, shape: Shape, **_: Any) -> Tensor:
    return reshaping.expand(ctx, x, shape)


@converts("squeeze", "squeeze.dim", "squeeze.dims")
def squeeze(ctx: Context, x: Tensor, dims: int | Sequence[int] | None = None) -> Tensor:
    dims = range(rank_of(x)) if dims is None else [dims] if isinstance(dims, int) else dims
    axes = {axis_of(x, dim) for dim in dims}
    shape = shape_of(x)
    for axis, size in enumerate(ctx.traced_args[0].shape):
        if axis in axes and not is_one(shape[axis]):
            ctx.require(size != 1, "squeeze would drop an axis that the compiled model keeps")
    return ctx.reshape(x, [s for axis, s in enumerate(shape) if not (axis in axes and is_one(s))])


@converts("copy")
def copy(ctx: Context, x: Tensor, source: Tensor, _non_blocking: bool) -> Tensor:
    source = ctx.cast(source) if hasattr(source, "ty") else ctx.full((), source)
    return ctx.expand(source, shape_of(x))


@converts("cat", "concat", "concatenate")
def cat(ctx: Context, tensors: Sequence[Tensor], dim: int) -> Tensor:
    rank = ctx.traced.dim()
    parts = [x for x in tensors if rank_of(x) == rank]  # PyTorch skips an empty vector
    return reshaping.concat(ctx, parts, dim)


@converts("stack")
def stack(ctx: Context, tensors: Sequence[Tensor], dim: int) -> Tensor:
    return reshaping.concat(ctx, [reshaping.unsqueeze(ctx, x, dim) for x in tensors], dim)


@converts("unbind.int")
def unbind(ctx: Context, x: Tensor, dim: int) -> list[Tensor]:
    return [slicing.select(ctx, x, dim, index) for index in range(len(ctx.traced))]


@converts("unfold", "unfold_copy")
def unfold(ctx: Context, x: Tensor, dim: int, size: Size, step: int) -> Tensor:
    if not rank_of(x):
        return ctx.expand(x, [size])
    return movement.sliding(x, axis=axis_of(x, dim), size=size, step=step)


@converts("topi_ext::strided")
def strided(ctx: Context, x: Tensor, order: Sequence[int], *where: Any) -> Tensor:
    """What capture makes of `as_strided`."""
    memory = ctx.reshape(ctx.permute(x, order), [ctx.product(shape_of(x))])
    return indexing.strided(memory, *where)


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
def pad(ctx: Context, x: Tensor, widths: Shape, mode: str, value: Operand | None) -> Tensor:
    """The widths come in pairs, from the last axis back."""
    widths = [*widths, *[0] * (2 * rank_of(x) - len(widths))]
    before, after = widths[-2::-2], widths[::-2]
    return windows.pad(ctx, x, before, after, mode, 0 if value is None else value)


for _rank in (1, 2, 3):
    converts(f"reflection_pad{_rank}d")(functools.partial(pad, mode="reflect", value=None))
    converts(f"replication_pad{_rank}d")(functools.partial(pad, mode="replicate", value=None))
converts("_pad_circular")(functools.partial(pad, mode="circular", value=None))
converts("constant_pad_nd")(lambda ctx, x, widths, value: pad(ctx, x, widths, "constant", value))


def _ending_in(x: Tensor, *dims: int) -> list[int]:
    last = [axis_of(x, dim) for dim in dims]
    return [*(axis for axis in range(rank_of(x)) if axis not in last), *last]
