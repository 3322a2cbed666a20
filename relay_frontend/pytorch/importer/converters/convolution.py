"""Convolutions, im2col and col2im."""

from collections.abc import Sequence
from typing import Any

from relay_frontend.importing.tensors import (
    Tensor,
)
from relay_frontend.importing.windows import (
    Window,
    batched,
    batched_as,
    checked_rank,
    per_axis,
    window_options,
)
from relay_frontend.op import convolution as op
from relay_frontend.pytorch.importer.converters.interface import Context, converts
from topi_ext.language.sizes import Shape

Ints = Sequence[int]


@converts(*(f"conv{n}d{overload}" for n in (1, 2, 3) for overload in ("", ".padding")))
def convolve(
    ctx: Context,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Ints,
    padding: Ints | str,
    dilation: Ints,
    groups: int,
) -> Tensor:
    rank = checked_rank(x, weight)
    window = window_options(rank - 2, stride=stride, padding=padding, dilation=dilation)
    operator = op.conv2d if rank == 4 else op.convolution
    return batched_as(
        ctx, x, operator(batched(ctx, x, rank), weight, bias, **window, groups=groups), rank
    )


@converts("conv_transpose1d", "conv_transpose2d.input", "conv_transpose3d.input")
def conv_transpose(
    ctx: Context,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Ints,
    padding: Ints,
    output_padding: Ints,
    groups: int,
    dilation: Ints,
) -> Tensor:
    rank = checked_rank(x, weight)
    window = window_options(
        rank - 2, stride=stride, padding=padding, output_padding=output_padding, dilation=dilation
    )
    result = op.conv_transpose(batched(ctx, x, rank), weight, bias, **window, groups=groups)
    return batched_as(ctx, x, result, rank)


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
    output_padding: Ints,
    groups: int,
    *_backend_flags: bool,
) -> Tensor:
    if transposed:
        return conv_transpose(
            ctx, x, weight, bias, stride, padding, output_padding, groups, dilation
        )
    return convolve(ctx, x, weight, bias, stride, padding, dilation, groups)


@converts("torchvision::deform_conv2d", "topi_ext::deform_conv2d")
def deform_conv2d(
    ctx: Context, x: Tensor, weight: Tensor, offset: Tensor, mask: Tensor, bias: Tensor, *rest: Any
) -> Tensor:
    checked_rank(x, weight)
    return op.deform_conv2d(x, offset, weight, bias, **deformed_window(mask, rest))


def deformed_window(mask: Tensor, numbers: Sequence[Any]) -> Window:
    window = window_options(2, stride=numbers[0:2], padding=numbers[2:4], dilation=numbers[4:6])
    return window | {"mask": mask if numbers[-1] else None}


@converts("im2col")
def im2col(
    ctx: Context, x: Tensor, kernel_size: Ints, dilation: Ints, padding: Ints, stride: Ints
) -> Tensor:
    window = window_options(
        2, kernel_size=kernel_size, dilation=dilation, padding=padding, stride=stride
    )
    return batched_as(ctx, x, op.im2col(batched(ctx, x), **window))


@converts("col2im")
def col2im(
    ctx: Context,
    x: Tensor,
    size: Shape,
    kernel_size: Ints,
    dilation: Ints,
    padding: Ints,
    stride: Ints,
) -> Tensor:
    window = window_options(
        2, kernel_size=kernel_size, dilation=dilation, padding=padding, stride=stride
    )
    return batched_as(ctx, x, op.col2im(batched(ctx, x, 3), per_axis(size), **window), 3)


converts("topi_ext::unfold")(lambda ctx, x, *n: im2col(ctx, x, *zip(n[::2], n[1::2])))
converts("topi_ext::fold")(lambda ctx, x, *n: col2im(ctx, x, *zip(n[::2], n[1::2])))
