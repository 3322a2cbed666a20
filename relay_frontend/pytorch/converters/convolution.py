"""Convolution and im2col."""

from collections.abc import Sequence

from relay_frontend import op
from relay_frontend.op import movement

from .context import Context, Tensor, pair, rank_of, shape_of
from .registry import Refused, converts

Ints = Sequence[int]


@converts("conv2d")
def conv2d(
    ctx: Context,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    groups: int,
) -> Tensor:
    if not all(isinstance(size, int) for size in (*shape_of(weight), shape_of(x)[-3])):
        raise Refused("with a dynamic channel count or kernel size")
    window = {"stride": pair(stride), "padding": pair(padding), "dilation": pair(dilation)}
    return ctx.windows(x, op.conv2d(ctx.batched(x), weight, bias, **window, groups=groups))


@converts("conv2d.padding")
def conv2d_with_named_padding(
    ctx: Context,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Ints,
    padding: str,
    dilation: Ints,
    groups: int,
) -> Tensor:
    reach = [d * (k - 1) for d, k in zip(pair(dilation), shape_of(weight)[2:])]
    totals = reach if padding == "same" else [0, 0]
    if any(total % 2 for total in totals):  # PyTorch puts the odd row or column at the end
        after = (0,) * (rank_of(x) - 2) + tuple(total % 2 for total in totals)
        x = ctx.emit(movement.pad(x, before=(0,) * rank_of(x), after=after, value=0))
    return conv2d(ctx, x, weight, bias, stride, [total // 2 for total in totals], dilation, groups)


@converts("convolution", "_convolution")
def convolution(
    ctx: Context,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    transposed: bool,
    _output_padding: Ints,
    groups: int,
    *_backend_flags: bool,
) -> Tensor:
    if transposed:
        raise Refused("(transposed)")
    if rank_of(weight) != 4:
        raise Refused(f"in {rank_of(weight) - 2}-D")
    return conv2d(ctx, x, weight, bias, stride, padding, dilation, groups)


@converts("im2col")
def im2col(
    ctx: Context, x: Tensor, kernel_size: Ints, dilation: Ints, padding: Ints, stride: Ints
) -> Tensor:
    window = {"dilation": pair(dilation), "padding": pair(padding), "stride": pair(stride)}
    return ctx.windows(x, op.im2col(ctx.batched(x), kernel_size=pair(kernel_size), **window))
