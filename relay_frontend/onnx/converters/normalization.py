"""Norms and softmax."""

import functools
from typing import Any

from relay_frontend.importing import reducing, reshaping, windows
from relay_frontend.importing.builder import Refused
from relay_frontend.importing.tensors import Tensor, rank_of, shape_of
from relay_frontend.onnx.context import Context, Declined, converts
from relay_frontend.onnx.converters.creation import counting
from relay_frontend.onnx.shapes import MOST_PARTS
from relay_frontend.onnx.values import axis_in
from relay_frontend.op import movement, normalization


@converts("BatchNormalization")
def batch_norm(
    ctx: Context,
    x: Tensor,
    *vectors: Tensor,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    spatial: int = 1,
) -> Any:
    if not spatial:
        raise Refused("with statistics for each pixel")
    weight, bias, *given = map(ctx.cast, vectors)
    if not training_mode:
        return normalization.batch_norm(x, *given, weight, bias, eps=epsilon)
    own = ctx.emit_all(normalization.batch_statistics(x))
    updated = (
        ctx.apply("add", ctx.apply("mul", old, momentum), ctx.apply("mul", new, 1 - momentum))
        for old, new in zip(given, own, strict=True)
    )
    return normalization.batch_norm(x, *own, weight, bias, eps=epsilon), *updated


@converts("LayerNormalization")
def layer_norm(
    ctx: Context,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Tensor:
    if any(ctx.wanted[1:]):
        raise Declined
    sizes = shape_of(x)[axis_in(rank_of(x), axis) :]
    if all(rank_of(part) <= len(sizes) for part in (weight, bias) if part is not None):
        parts = (None if part is None else ctx.expand(part, sizes) for part in (weight, bias))
        return normalization.layer_norm(x, *parts, len(sizes), epsilon)
    plain = ctx.emit(normalization.layer_norm(x, None, None, len(sizes), epsilon))
    scaled = ctx.apply("mul", plain, weight)
    return scaled if bias is None else ctx.apply("add", scaled, bias)


def _in_groups(ctx: Context, x: Tensor, groups: Any, eps: float, *vectors: Tensor) -> Tensor:
    """Each of `vectors` has a number for each channel, or for each group."""
    channels = shape_of(x)[1]
    if not isinstance(channels, int):
        raise Refused("with a dynamic channel count")

    def by_channel(vector: Tensor) -> Tensor:
        (count,) = shape_of(vector)
        if count not in (groups, channels):
            raise ValueError(f"it has {count} weights for {channels} channels")
        spread = ctx.expand(ctx.reshape(vector, (count, 1)), (count, channels // count))
        return ctx.reshape(spread, [channels])

    return normalization.group_norm(x, *map(by_channel, vectors), groups, eps)


@converts("InstanceNormalization")
def instance_norm(ctx: Context, x: Tensor, *vectors: Tensor, epsilon: float = 1e-5) -> Tensor:
    return _in_groups(ctx, x, shape_of(x)[1], epsilon, *vectors)


@converts("GroupNormalization")
def group_norm(
    ctx: Context,
    x: Tensor,
    *vectors: Tensor,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Tensor:
    return _in_groups(ctx, x, num_groups, epsilon, *vectors)


@converts("LRN")
def local_response_norm(
    ctx: Context, x: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Tensor:
    if not 0 < size <= MOST_PARTS:
        raise Refused(f"with a size that is not from 1 to {MOST_PARTS}")
    before, after = ([0, n, *[0] * (rank_of(x) - 2)] for n in ((size - 1) // 2, size // 2))
    squares = ctx.emit(windows.pad(ctx, ctx.apply("mul", x, x), before, after))
    channels = shape_of(x)[1]
    near = (ctx.emit(movement.strided_slice(squares, 1, start, channels)) for start in range(size))
    total = functools.reduce(functools.partial(ctx.apply, "add"), near)
    base = ctx.apply("add", ctx.apply("mul", total, alpha / size), bias)
    return ctx.apply("div", x, ctx.apply("pow", base, beta))


@converts("LpNormalization")
def unit_length(ctx: Context, x: Tensor, axis: int = -1, p: int = 2) -> Tensor:
    if p not in (1, 2):
        raise ValueError(f"p must be 1 or 2, not {p}")
    terms = ctx.apply("abs", x) if p == 1 else ctx.apply("mul", x, x)
    total = reducing.reduce(ctx, terms, "sum", axis_in(rank_of(x), axis), keepdims=True)
    length = total if p == 1 else ctx.apply("sqrt", total)
    return ctx.apply("where", ctx.apply("eq", length, 0), 0, ctx.apply("div", x, length))


def _as_rows(ctx: Context, x: Tensor, axis: int | None) -> tuple[Tensor, int]:
    """Before opset 13, the axis stood for all those from it on."""
    if ctx.opset >= 13:
        return x, axis_in(rank_of(x), -1 if axis is None else axis)
    first = axis_in(rank_of(x), 1 if axis is None else axis)
    return reshaping.flatten(ctx, x, first), first


def softmax(log: bool, ctx: Context, x: Tensor, axis: int | None = None) -> Tensor:
    rows, along = _as_rows(ctx, x, axis)
    return ctx.reshape(ctx.emit(normalization.softmax(rows, axis=along, log=log)), shape_of(x))


converts("Softmax")(functools.partial(softmax, False))
converts("LogSoftmax")(functools.partial(softmax, True))


@converts("Hardmax")
def hardmax(ctx: Context, x: Tensor, axis: int | None = None) -> Tensor:
    rows, along = _as_rows(ctx, x, axis)
    _, best = reducing.extreme(ctx, rows, "max", along, keepdims=True)
    places = counting(ctx, shape_of(rows)[along], trailing=rank_of(rows) - 1 - along)
    return ctx.reshape(ctx.cast(ctx.apply("eq", best, places, dtype="int64")), shape_of(x))
