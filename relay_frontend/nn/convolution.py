"""Convolutions, and im2col."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from relay_frontend.expr.operands import Call, Ints, spatial
from relay_frontend.importing import slicing, windows
from relay_frontend.importing.tensors import Tensor, dtype_of, shape_of
from relay_frontend.nn.layers import in_result_type
from relay_frontend.op import convolution as op
from relay_frontend.op import movement
from topi_ext.language.sizes import shape_text


def _convolution(axes: int) -> Callable[..., Tensor]:
    plain = f"NC{spatial(axes)}"

    def convolve(
        data: Tensor,
        weight: Tensor,
        strides: Ints = (1,) * axes,
        padding: Ints = (0,) * axes,
        dilation: Ints = (1,) * axes,
        groups: int = 1,
        channels: int | None = None,
        kernel_size: Ints | None = None,
        data_layout: str = plain,
        kernel_layout: str = f"OI{spatial(axes)}",
        out_layout: str = "",
        out_dtype: str = "",
    ) -> Tensor:
        call = Call(f"nn.conv{axes}d", data, dtype=out_dtype)
        x = call.relaid(data, data_layout, plain)
        weight = _weight(call, x, weight, kernel_layout, groups, channels, kernel_size)
        x, weight = in_result_type(call, x, weight, out_dtype)
        x, padding = _evenly_padded(call, x, padding)
        window = call.ints("strides", strides, axes), padding, call.ints("dilation", dilation, axes)
        result = call.emit(
            (op.conv2d if axes == 2 else op.convolution)(x, weight, None, *window, groups)
        )
        return call.relaid(result, plain, out_layout or data_layout)

    convolve.__name__ = convolve.__qualname__ = f"conv{axes}d"
    return convolve


def _transposed(axes: int) -> Callable[..., Tensor]:
    plain = f"NC{spatial(axes)}"

    def spread(
        data: Tensor,
        weight: Tensor,
        strides: Ints = (1,) * axes,
        padding: Ints = (0,) * axes,
        dilation: Ints = (1,) * axes,
        groups: int = 1,
        channels: int | None = None,
        kernel_size: Ints | None = None,
        data_layout: str = plain,
        kernel_layout: str = f"IO{spatial(axes)}",
        out_layout: str = "",
        output_padding: Ints = (0,) * axes,
        out_dtype: str = "",
    ) -> Tensor:
        call = Call(f"nn.conv{axes}d_transpose", data, dtype=out_dtype)
        x = call.relaid(data, data_layout, plain)
        weight = _weight(call, x, weight, kernel_layout, groups, channels, kernel_size, "IO")
        x, weight = in_result_type(call, x, weight, out_dtype)
        before, after = call.padding(padding, axes)
        even = tuple(map(min, before, after))
        result = call.emit(
            op.conv_transpose(
                x,
                weight,
                stride=call.ints("strides", strides, axes),
                padding=even,
                output_padding=call.ints("output_padding", output_padding, axes),
                groups=groups,
                dilation=call.ints("dilation", dilation, axes),
            )
        )
        if before != after:
            crops = ([0, 0, *(e - n for e, n in zip(even, side))] for side in (before, after))
            result = call.emit(windows.pad(call, result, next(crops), next(crops)))
        return call.relaid(result, plain, out_layout or data_layout)

    spread.__name__ = spread.__qualname__ = f"conv{axes}d_transpose"
    return spread


conv1d = _convolution(1)
conv2d = _convolution(2)
conv3d = _convolution(3)
conv1d_transpose = _transposed(1)
conv2d_transpose = _transposed(2)
conv3d_transpose = _transposed(3)


def deformable_conv2d(
    data: Tensor,
    offset: Tensor,
    weight: Tensor,
    strides: Ints = (1, 1),
    padding: Ints = (0, 0),
    dilation: Ints = (1, 1),
    deformable_groups: int = 1,
    groups: int = 1,
    channels: int | None = None,
    kernel_size: Ints | None = None,
    data_layout: str = "NCHW",
    kernel_layout: str = "OIHW",
    out_layout: str = "",
    out_dtype: str = "",
) -> Tensor:
    call = Call("nn.deformable_conv2d", data, dtype=out_dtype)
    x = call.relaid(data, data_layout, "NCHW")
    weight = _weight(call, x, weight, kernel_layout, groups, channels, kernel_size)
    x, weight = in_result_type(call, x, weight, out_dtype)
    Call(call.name, offset)
    offset = call.cast(call.relaid(offset, data_layout, "NCHW"))
    _, inputs, height, width = shape_of(weight)
    if not call.same(shape_of(offset)[1], wanted := 2 * deformable_groups * height * width):
        raise call.error(f"the offset must have {wanted} channels, not {shape_of(offset)[1]}")
    if inputs * groups != shape_of(x)[1]:
        raise call.error(
            f"{groups} groups of {inputs} are not the data's {shape_of(x)[1]} channels"
        )
    steps, gaps = call.ints("strides", strides, 2), call.ints("dilation", dilation, 2)
    mask = _starts_inside(call, offset, (height, width), steps, call.padding(padding, 2)[0], gaps)
    x, padding = _evenly_padded(call, x, padding)
    result = call.emit(op.deform_conv2d(x, offset, weight, None, steps, padding, gaps, mask))
    return call.relaid(result, "NCHW", out_layout or data_layout)


def _starts_inside(call: Call, offset: Tensor, *window: Sequence[Any]) -> Tensor:
    """Relay drops a sample above or left of the first pixel, where torchvision fades it out."""
    batch, channels, *sizes = shape_of(offset)
    kernel = window[0]
    pairs = call.reshape(offset, (batch, channels // (2 * math.prod(kernel)), *kernel, 2, *sizes))
    tests = []
    for axis, (size, taps, stride, before, gap) in enumerate(zip(sizes, *window)):
        moves = slicing.select(call, pairs, 4, axis)
        starts = call.emit(movement.arange(size, -before, stride, call.dtype))
        reaches = call.emit(movement.arange(taps, 0, gap, call.dtype))
        places = call.apply(
            "add", call.along(starts, moves, 4 + axis), call.along(reaches, moves, 2 + axis)
        )
        tests.append(call.apply("ge", call.apply("add", places, moves), 0))
    is_inside = call.apply("logical_and", *tests, dtype="bool")
    return call.reshape(call.cast(is_inside), (batch, channels // 2, *sizes))


def im2col(
    data: Tensor,
    kernel_size: Ints,
    dilation: Ints = 1,
    padding: Ints = 0,
    stride: Ints = 1,
    layout: str = "NCHW",
    *,
    strides: Ints | None = None,
) -> Tensor:
    """As `F.unfold`: (N, C*KH*KW, windows) from either layout. `strides` is `stride`."""
    call = Call("nn.im2col", data)
    if strides is not None and stride != 1:
        raise call.error("give stride or strides, not both")
    x, padding = _evenly_padded(call, call.relaid(data, layout, "NCHW"), padding)
    kernel = call.ints("kernel_size", kernel_size, 2)
    steps = call.ints("strides", stride if strides is None else strides, 2)
    return call.emit(op.im2col(x, kernel, call.ints("dilation", dilation, 2), padding, steps))


def _evenly_padded(call: Call, x: Tensor, padding: Ints) -> tuple[Tensor, Sequence[int]]:
    """The image, and the padding that is left for the operator, which is alike on both sides."""
    before, after = call.padding(padding, len(shape_of(x)) - 2)
    if before == after:
        return x, before
    return call.emit(windows.pad(call, x, (0, 0, *before), (0, 0, *after))), (0,) * len(before)


def _weight(
    call: Call,
    x: Tensor,
    weight: Tensor,
    layout: str,
    groups: int,
    channels: Any,
    kernel_size: Ints | None,
    order: str = "OI",
) -> Tensor:
    """In PyTorch's layout, which begins with `order`: all of those channels, then a group's."""
    axes = len(shape_of(x)) - 2
    plain = order + spatial(axes)
    (inputs,) = call.fixed("number of channels", shape_of(x)[1:2])
    (groups,) = call.ints("groups", groups, 1)
    if groups < 1 or inputs % groups:
        raise call.error(f"{inputs} channels do not make {groups} groups")
    (outputs,) = (None,) if channels is None else call.ints("channels", channels, 1)
    kernel = (None,) * axes if kernel_size is None else call.ints("kernel_size", kernel_size, axes)
    whole, grouped = (outputs, inputs) if order == "OI" else (inputs, outputs)
    expected = [whole, grouped and grouped // groups, *kernel]
    call.weight(weight, [dict(zip(plain, expected)).get(axis, 1) for axis in layout], dtype_of(x))
    weight = call.relaid(weight, layout, plain)
    first, second, *rest = call.fixed("weight", shape_of(weight))
    if order == "OI" and 1 < groups == inputs == first:  # depthwise: (channels, multiplier, ...)
        weight = call.reshape(weight, (first * second, 1, *rest))
    if any(want not in (None, size) for want, size in zip(expected, shape_of(weight))):
        raise call.error(
            f"the weight is {shape_text([first, second, *rest])} as {plain}, which does not fit "
            f"{inputs} input channels, groups={groups}, channels={channels} and "
            f"kernel_size={kernel_size}; check kernel_layout={layout!r}"
        )
    return weight
