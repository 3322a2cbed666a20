"""Convolution, as the im2col matrix times the weights."""

from collections.abc import Sequence

from tvm import te
from tvm.ir import Expr

from topi_ext.language.expressions import over
from topi_ext.language.requirements import check_rank, check_same_dtype
from topi_ext.language.sizes import Ints, per_axis, shape_of, static
from topi_ext.language.stage import stage
from topi_ext.nn.window import Window
from topi_ext.scalars.arithmetic import like
from topi_ext.tensor.matmul import add_bias, product
from topi_ext.tensor.movement import channels_last, contiguous, in_layout, view


def conv2d(
    input: te.Tensor,
    weight: te.Tensor,
    bias: te.Tensor | None = None,
    stride: Ints = 1,
    padding: Ints | str = 0,
    dilation: Ints = 1,
    groups: int = 1,
    layout: str = "NCHW",
) -> te.Tensor:
    """As `F.conv2d`. The weight is (O, C/groups, KH, KW) in either layout."""
    check_rank(input, 4, "conv2d: the input")
    return convolution(input, weight, bias, stride, padding, dilation, groups, layout)


def convolution(
    input: te.Tensor,
    weight: te.Tensor,
    bias: te.Tensor | None = None,
    stride: Ints = 1,
    padding: Ints | str = 0,
    dilation: Ints = 1,
    groups: int = 1,
    layout: str = "NCHW",
) -> te.Tensor:
    """`conv2d` in any number of dimensions."""
    operator, image = f"conv{input.ndim - 2}d", channels_last(input, layout)
    batch, *sizes, channels = shape_of(image)
    outputs, inputs, *kernel = weight_shape(operator, input, weight, bias)
    check_groups(operator, channels, inputs, outputs, groups)
    window = Window.of(operator, sizes, kernel, dilation, padding, stride)
    columns, matrix = window.windows_to_multiply(image), view(weight, weight_axes(weight.ndim))

    def window_element(pixel: Sequence[Expr], k: Sequence[Expr], group: Expr) -> Expr:
        return columns(*pixel, *k[:-1], group * inputs + k[-1])

    def depthwise(*at: Expr) -> Expr:
        taps = [over(size) for size in kernel]
        pixel, inside = window.pixel(at[1:-1], [tap.var for tap in taps])
        term = image(at[0], *pixel, at[-1]) * matrix(*taps, 0, at[-1])
        return te.sum(te.if_then_else(inside, term, like(0, term)), axis=taps)

    if 1 < groups == channels == outputs:  # each product would have a single column
        matrix = contiguous(matrix)
        total = stage(
            [batch, *window.counts, outputs], depthwise, "depthwise", requires=window.requires
        )
    else:
        total = product([batch, *window.counts], window_element, matrix, groups=groups)
    return in_layout(add_bias(total, bias, operator), layout)


def conv_transpose(
    input: te.Tensor,
    weight: te.Tensor,
    bias: te.Tensor | None = None,
    stride: Ints = 1,
    padding: Ints = 0,
    output_padding: Ints = 0,
    groups: int = 1,
    dilation: Ints = 1,
    layout: str = "NCHW",
) -> te.Tensor:
    """As `F.conv_transpose2d`, in any number of dimensions: a product for each tap, then col2im."""
    operator, image = f"conv_transpose{input.ndim - 2}d", channels_last(input, layout)
    _, *counts, channels = shape_of(image)
    all_inputs, _, *kernel = weight_shape(operator, input, weight, bias)
    per_axis(groups, 1, f"{operator}: groups", minimum=1)
    if all_inputs != static(channels, f"{operator}: the channel count") or channels % groups:
        raise ValueError(
            f"{operator}: weight has {all_inputs} input channels, but the data has {channels} "
            f"channels in {groups} groups"
        )
    window = Window.giving(operator, counts, kernel, dilation, padding, stride, output_padding)
    return in_layout(add_bias(spread(image, weight, window, groups), bias, operator), layout)


def spread(image: te.Tensor, weight: te.Tensor, window: Window, groups: int) -> te.Tensor:
    """Each pixel of a channels-last image, times the weight, added onto its window."""
    (batch, *counts, _), (all_inputs, outputs, *kernel) = shape_of(image), shape_of(weight)
    inputs = all_inputs // groups
    by_tap = view(weight, (*range(2, weight.ndim), 0, 1))

    def grouped(*at: Expr) -> Expr:
        return by_tap(*at[:-2], at[-1] // outputs * inputs + at[-2], at[-1] % outputs)

    def pixel(at: Sequence[Expr], k: Sequence[Expr], group: Expr) -> Expr:
        return image(*at[len(kernel) :], group * inputs + k[0])

    def depthwise(*at: Expr) -> Expr:
        return image(*at[len(kernel) :]) * matrix(*at[: len(kernel)], at[-1], 0)

    if inputs == outputs == 1:
        matrix = contiguous(by_tap)
        columns = stage([*kernel, *shape_of(image)], depthwise, "depthwise")
    else:
        shape = [*kernel, inputs, groups * outputs]
        matrix = stage(shape, grouped, "grouped") if groups > 1 else by_tap
        columns = product([batch, *counts], pixel, matrix, batch_axes=len(kernel), groups=groups)

    def element(n: Expr, *at: Expr) -> Expr:
        return window.overlap_sum(lambda source, tap: columns(*tap, n, *source, at[-1]), at[:-1])

    shape = [batch, *(slide.size for slide in window.slides), groups * outputs]
    return stage(shape, element, "overlaps", requires=window.requires)


def weight_shape(
    operator: str, input: te.Tensor, weight: te.Tensor, bias: te.Tensor | None
) -> list[int]:
    check_rank(weight, max(input.ndim, 3), f"{operator}: the weight")
    check_same_dtype(operator, input=input, weight=weight, bias=bias)
    return [static(size, f"{operator}: the weight's shape") for size in shape_of(weight)]


def weight_axes(rank: int) -> tuple[int, ...]:
    """The order that turns a weight into its matrix: (*kernel, inputs, outputs)."""
    return (*range(2, rank), 1, 0)


def check_groups(operator: str, channels: int, inputs: int, outputs: int, groups: int) -> None:
    static(channels, f"{operator}: the channel count")
    per_axis(groups, 1, f"{operator}: groups", minimum=1)
    if channels % groups or outputs % groups or outputs == 0:
        raise ValueError(
            f"{operator}: cannot split {channels} input and {outputs} output channels "
            f"into {groups} groups"
        )
    if inputs * groups != channels:
        raise ValueError(
            f"{operator}: weight has {inputs} input channels, but the data has {channels} "
            f"channels in {groups} groups (expected {channels // groups})"
        )
