"""The backward operators that autograd puts in a graph. Simpler ones are PyTorch's formulas."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from relay_frontend.importing import (
    reshaping,
)
from relay_frontend.importing.builder import Refused
from relay_frontend.importing.tensors import (
    Tensor,
    dtype_of,
    rank_of,
    shape_of,
)
from relay_frontend.importing.windows import (
    Window,
    batched,
    batched_as,
    checked_rank,
    window_options,
)
from relay_frontend.op import gradients as op
from relay_frontend.op import indexing
from relay_frontend.pytorch.importer.converters.convolution import convolve, deformed_window
from relay_frontend.pytorch.importer.converters.interface import Context, converts
from topi_ext.language.sizes import Shape, Size

Ints = Sequence[int]


@converts("convolution_backward")
def convolution(
    ctx: Context, grad: Tensor, x: Tensor, weight: Tensor, _bias: Any, *options: Any
) -> list[Tensor | None]:
    stride, padding, dilation, is_transposed, output_padding, groups, wanted = options
    axes = checked_rank(x, weight) - 2
    kernel = shape_of(weight)[2:]
    window = window_options(axes, stride=stride, padding=padding, dilation=dilation)
    if is_transposed:
        if any(extra >= step for extra, step in zip(output_padding, window["stride"])):
            raise Refused("with an output padding as large as the stride")
        for_input = convolve(ctx, grad, weight, None, groups=groups, **window)
    else:
        for_input = _convolution_input(ctx, grad, weight, shape_of(x), window, groups)
    pair = (x, grad) if is_transposed else (grad, x)
    results = for_input, op.conv_weight(*pair, kernel, **window, groups=groups), op.conv_bias(grad)
    return [result if is_wanted else None for result, is_wanted in zip(results, wanted)]


def _convolution_input(
    ctx: Context, grad: Tensor, weight: Tensor, shape: Shape, window: Window, groups: int
) -> Tensor:
    """With a stride of 1 it is a convolution itself, which may run as Winograd's."""
    sides = zip(shape_of(weight)[2:], window["dilation"], window["padding"], strict=True)
    padding = [dilation * (size - 1) - own for size, dilation, own in sides]
    if max(window["stride"]) > 1 or min(padding) < 0:
        return op.conv_input(grad, weight, shape, **window, groups=groups)
    mirrored = ctx.emit(op.mirrored(weight, groups))
    return convolve(ctx, grad, mirrored, None, [1], padding, window["dilation"], groups)


@converts("native_batch_norm_backward")
def batch_norm(
    ctx: Context, grad: Tensor, x: Tensor, weight: Tensor | None, *rest: Any
) -> list[Tensor | None]:
    running_mean, running_variance, mean, inverse, is_training, eps, wanted = rest
    if not is_training:
        mean = running_mean
        inverse = ctx.apply("rsqrt", ctx.apply("add", running_variance, eps))
    apply = partial(ctx.apply, dtype=dtype_of(x))
    spread = partial(reshaping.for_each_channel, ctx, x)
    total, moment = ctx.emit_all(op.batch_norm_sums(grad, x, mean))
    for_weight = apply("mul", moment, inverse)
    scale = inverse if weight is None else apply("mul", inverse, weight)
    if is_training:  # then the statistics depend on the data too
        count = ctx.product((shape_of(x)[0], *shape_of(x)[2:]))
        tilt = apply("div", apply("mul", for_weight, inverse), count)
        grad = apply("sub", grad, spread(apply("div", total, count)))
        grad = apply("sub", grad, apply("mul", apply("sub", x, spread(mean)), spread(tilt)))
    results = apply("mul", grad, spread(scale)), for_weight, total
    return [result if is_wanted else None for result, is_wanted in zip(results, wanted)]


def max_pool(axes: int, ctx: Context, grad: Tensor, x: Tensor, *options: Any) -> Tensor:
    kernel, stride, padding, dilation, ceil_mode, places = options
    window = window_options(
        axes, kernel_size=kernel, stride=stride or kernel, padding=padding, dilation=dilation
    )
    slopes, places, image = (batched(ctx, value, axes + 2) for value in (grad, places, x))
    result = op.max_pool_input(slopes, places, shape_of(image), **window, ceil_mode=ceil_mode)
    return batched_as(ctx, x, result, axes + 2)


def avg_pool(axes: int, ctx: Context, grad: Tensor, x: Tensor, *options: Any) -> Tensor:
    kernel, stride, padding, *counting = options
    window = window_options(axes, kernel_size=kernel, stride=stride or kernel, padding=padding)
    slopes, image = (batched(ctx, value, axes + 2) for value in (grad, x))
    result = op.avg_pool_input(slopes, shape_of(image), *window.values(), *counting)
    return batched_as(ctx, x, result, axes + 2)


def adaptive_avg_pool(axes: int, ctx: Context, grad: Tensor, x: Tensor) -> Tensor:
    slopes, image = (batched(ctx, value, axes + 2) for value in (grad, x))
    return batched_as(ctx, x, op.adaptive_avg_pool_input(slopes, shape_of(image)), axes + 2)


def adaptive_max_pool(axes: int, ctx: Context, grad: Tensor, x: Tensor, places: Tensor) -> Tensor:
    def planes(value: Tensor) -> tuple[Size, ...]:
        return (*shape_of(value)[:-axes], ctx.product(shape_of(value)[-axes:]))

    flat = [ctx.reshape(value, planes(grad)) for value in (grad, places)]
    follows = (*range(rank_of(x) - axes), None)
    total = indexing.scatter(*flat, shape=planes(x), axes=follows, function="sum")
    return ctx.reshape(ctx.emit(total), shape_of(x))


for _n in (2, 3):
    converts(f"max_pool{_n}d_with_indices_backward")(partial(max_pool, _n))
    converts(f"avg_pool{_n}d_backward")(partial(avg_pool, _n))
    converts(f"_adaptive_avg_pool{_n}d_backward")(partial(adaptive_avg_pool, _n))
    converts(f"adaptive_max_pool{_n}d_backward")(partial(adaptive_max_pool, _n))


@converts("torchvision::_roi_align_backward", "topi_ext::roi_align_backward")
def roi_align(ctx: Context, grad: Tensor, rois: Tensor, scale: float, *rest: Any) -> Tensor:
    return op.roi_align_input(grad, rois, rest[2:6], scale, *rest[6:])


@converts("torchvision::_roi_pool_backward", "topi_ext::roi_pool_backward")
def roi_pool(ctx: Context, grad: Tensor, rois: Tensor, argmax: Tensor, *rest: Any) -> Tensor:
    return op.roi_pool_input(grad, rois, argmax, rest[3:])


@converts("torchvision::_deform_conv2d_backward", "topi_ext::deform_conv2d_backward")
def deform_conv2d(
    ctx: Context, grad: Tensor, x: Tensor, weight: Tensor, offset: Tensor, mask: Tensor, *rest: Any
) -> list[Tensor]:
    checked_rank(x, weight)
    options = deformed_window(mask, rest[1:])
    for_input, for_offset, *for_mask = ctx.emit_all(
        op.deform_conv2d_data(grad, x, offset, weight, **options)
    )
    return [
        for_input,
        op.deform_conv2d_weight(grad, x, offset, shape_of(weight), **options),
        for_offset,
        for_mask[0] if for_mask else ctx.full(shape_of(mask), 0, dtype_of(mask)),
        op.conv_bias(grad),
    ]
