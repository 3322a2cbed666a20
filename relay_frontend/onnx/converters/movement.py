"""Views, joins, slices and padding: operators that move elements and compute nothing."""

import functools
from collections.abc import Sequence

from relay_frontend.importing import reducing, reshaping, slicing, windows
from relay_frontend.importing.builder import Refused
from relay_frontend.importing.tensors import Tensor, is_tensor, rank_of, shape_of
from relay_frontend.onnx import shapes
from relay_frontend.onnx.context import Context, Given, check_same_dtype, chosen, converts
from relay_frontend.onnx.values import Known, axis_in
from relay_frontend.op import movement
from topi_ext.language.sizes import Size, is_one

_BORDERS = {"constant": "constant", "reflect": "reflect", "edge": "replicate", "wrap": "circular"}


@converts("Reshape", tensors=1)
def reshape(ctx: Context, x: Tensor, shape: Given, allowzero: int = 0) -> Tensor:
    if not isinstance(shape, Known):
        return ctx.reshape(x, ctx.sizes(_spelled_out(ctx, x, ctx.tensor(shape), allowzero)))
    return reshaping.reshape(ctx, x, shapes.reshaped(shape_of(x), shape.items, allowzero))


def _spelled_out(ctx: Context, x: Tensor, shape: Tensor, allows_zero: int) -> Tensor:
    """A shape that comes as data, with sizes in place of its 0s and its -1."""
    apply = functools.partial(ctx.apply, dtype="int64")
    (rank,) = shape_of(shape)
    if not isinstance(rank, int):
        raise Refused("with a number of sizes that is not a constant")
    if not allows_zero:
        own = Known.listing((*shape_of(x), *[0] * rank)[:rank])
        shape = apply("where", apply("eq", shape, 0), ctx.tensor(own), shape)
    is_open = apply("eq", shape, -1)
    others = reducing.reduce(ctx, apply("where", is_open, 1, shape), "prod", 0, keepdims=True)
    rest = apply("floor_divide", ctx.product(shape_of(x)), apply("clamp_min", others, 1))
    return apply("where", is_open, rest, shape)


@converts("Flatten")
def flatten(ctx: Context, x: Tensor, axis: int = 1) -> Tensor:
    return ctx.reshape(x, shapes.flattened(ctx, shape_of(x), axis))


@converts("Squeeze", tensors=1)
def squeeze(ctx: Context, x: Tensor, axes: Given | None = None) -> Tensor:
    listed = None if axes is None else ctx.numbers(axes, "list of axes")
    return ctx.reshape(x, shapes.squeezed(shape_of(x), listed or None))


@converts("Unsqueeze", tensors=1)
def unsqueeze(ctx: Context, x: Tensor, axes: Given) -> Tensor:
    return ctx.reshape(x, shapes.unsqueezed(shape_of(x), ctx.numbers(axes, "list of axes")))


@converts("Transpose")
def transpose(ctx: Context, x: Tensor, perm: Sequence[int] | None = None) -> Tensor:
    axes = range(rank_of(x))[::-1] if perm is None else perm
    if sorted(axes) != list(range(rank_of(x))):
        raise ValueError(f"{tuple(axes)} is not an order of {rank_of(x)} axes")
    return ctx.permute(x, axes)


@converts("Concat")
def concat(ctx: Context, *parts: Tensor, axis: int) -> Tensor:
    check_same_dtype(*parts)
    return reshaping.concat(ctx, parts, axis_in(rank_of(parts[0]), axis))


@converts("Split", tensors=1)
def split(
    ctx: Context, x: Tensor, split: Given | None = None, axis: int = 0, num_outputs: int = 0
) -> tuple[Tensor, ...]:
    axis = axis_in(rank_of(x), axis)
    given = None if split is None else ctx.sizes(split)
    sizes = shapes.pieces(ctx, shape_of(x)[axis], given, num_outputs or len(ctx.wanted))
    whole = [*shape_of(x)[:axis], ctx.simplify(sum(sizes)), *shape_of(x)[axis + 1 :]]
    return tuple(slicing.split(ctx, ctx.reshape(x, whole), sizes, axis))  # which checks their sum


@converts("Slice", tensors=1)
def slice_axes(
    ctx: Context,
    x: Tensor,
    starts: Given,
    ends: Given,
    axes: Given | None = None,
    steps: Given | None = None,
) -> Tensor:
    low, high = (ctx.sizes(_bounded(ctx, side), may_be_negative=True) for side in (starts, ends))
    listed = None if axes is None else ctx.numbers(axes, "list of axes")
    strides = None if steps is None else ctx.numbers(steps, "step")
    for axis, start, length, step in shapes.slices(ctx, shape_of(x), low, high, listed, strides):
        x = slicing.narrow(ctx, x, axis, start, length, step)
    return x


def _bounded(ctx: Context, indices: Given) -> Given:
    """An open end that comes as data must not overflow a sum of sizes."""
    far = 2**48
    return ctx.apply("clamp", indices, -far, far, dtype="int64") if is_tensor(indices) else indices


@converts("Expand", tensors=1)
def expand(ctx: Context, x: Tensor, shape: Given) -> Tensor:
    """Unlike PyTorch's, it broadcasts both ways."""
    wanted = ctx.sizes(shape)
    x = ctx.ready_to_spread(x, [wanted])
    own = shape_of(ctx.with_rank(x, len(wanted)))
    wanted = [*[1] * (len(own) - len(wanted)), *wanted]
    if any(isinstance(size, int) and size < 0 for size in wanted):
        raise ValueError(f"it cannot expand to {tuple(wanted)}")
    return ctx.expand(x, [kept if is_one(size) else size for size, kept in zip(wanted, own)])


@converts("Tile", tensors=1)
def tile(ctx: Context, x: Tensor, repeats: Given) -> Tensor:
    counts = ctx.sizes(repeats)
    if len(counts) != rank_of(x) or any(isinstance(n, int) and n < 0 for n in counts):
        raise ValueError(f"it cannot repeat {rank_of(x)} axes {tuple(counts)} times")
    return reshaping.tile(ctx, x, counts)


@converts("Pad", tensors=1)
def pad(
    ctx: Context,
    x: Tensor,
    pads: Given,
    value: Given | None = None,
    axes: Given | None = None,
    mode: str = "constant",
) -> Tensor:
    rank = rank_of(x)
    widths = ctx.sizes(pads, may_be_negative=True)
    listed = range(rank) if axes is None else ctx.numbers(axes, "list of axes")
    if len(widths) != 2 * len(listed):
        raise ValueError(f"it has {len(widths)} widths for {len(listed)} axes")
    before, after = list[Size]([0] * rank), list[Size]([0] * rank)
    for place, axis in enumerate(shapes.distinct_axes(rank, listed)):
        before[axis], after[axis] = widths[place], widths[place + len(listed)]
    if mode != "constant":
        return _extended(ctx, x, before, after, chosen(_BORDERS, mode, "mode"))
    if value is None or isinstance(value, float | Known):
        fill = value.items if isinstance(value, Known) else [value or 0]
        return windows.pad(ctx, x, before, after, value=next(iter(fill), 0))
    is_inside = windows.pad(ctx, ctx.full(shape_of(x), 1, "bool"), before, after)
    padded = ctx.emit(windows.pad(ctx, x, before, after))
    return ctx.apply("where", ctx.emit(is_inside), padded, ctx.reshape(value, ()))


def _extended(ctx: Context, x: Tensor, before: list[Size], after: list[Size], mode: str) -> Tensor:
    """It crops first, and makes the border of what is left."""
    crops = [[ctx.minimum(width, 0) for width in side] for side in (before, after)]
    if not all(ctx.same(crop, 0) for side in crops for crop in side):
        x = ctx.emit(windows.pad(ctx, x, crops[0], crops[1]))
    before, after = ([ctx.maximum(width, 0) for width in side] for side in (before, after))
    return movement.extend(x, before=tuple(before), after=tuple(after), mode=mode)


@converts("DepthToSpace")
def depth_to_space(ctx: Context, x: Tensor, blocksize: int, mode: str = "DCR") -> Tensor:
    batch, channels, height, width = shape_of(x)
    kept, block = ctx.simplify(channels // blocksize**2), (blocksize, blocksize)
    parts, order = {
        "DCR": ((*block, kept), (0, 3, 4, 1, 5, 2)),
        "CRD": ((kept, *block), (0, 1, 4, 2, 5, 3)),
    }[mode]
    moved = ctx.permute(ctx.reshape(x, (batch, *parts, height, width)), order)
    return ctx.reshape(
        moved, (batch, kept, *(ctx.simplify(n * blocksize) for n in (height, width)))
    )


@converts("SpaceToDepth")
def space_to_depth(ctx: Context, x: Tensor, blocksize: int, mode: str = "DCR") -> Tensor:
    batch, channels, *sides = shape_of(x)
    height, width = (ctx.simplify(side // blocksize) for side in sides)
    blocks = ctx.reshape(x, (batch, channels, height, blocksize, width, blocksize))
    moved = ctx.permute(blocks, {"DCR": (0, 3, 5, 1, 2, 4), "CRD": (0, 1, 3, 5, 2, 4)}[mode])
    return ctx.reshape(moved, (batch, ctx.simplify(channels * blocksize**2), height, width))
