"""Convolution, as the im2col matrix times the weights."""

from collections.abc import Sequence
from dataclasses import dataclass

from tvm import te
from tvm.ir import Expr

from topi_ext.language.expressions import over
from topi_ext.language.implementations import Implementation, implemented
from topi_ext.language.requirements import check_rank, check_same_dtype
from topi_ext.language.sizes import Ints, per_axis, shape_of, static, volume
from topi_ext.language.stage import stage
from topi_ext.language.widening import widening
from topi_ext.nn import winograd
from topi_ext.nn.tiling import Tiling
from topi_ext.nn.window import Window
from topi_ext.scalars.arithmetic import like
from topi_ext.tensor.matmul import add_bias, product
from topi_ext.tensor.movement import channels_last, contiguous, in_layout, view


@widening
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
    operator = f"conv{input.ndim - 2}d"
    image = channels_last(input, layout)
    _, *sizes, channels = shape_of(image)
    outputs, inputs, *kernel = weight_shape(operator, input, weight, bias)
    check_groups(operator, channels, inputs, outputs, groups)
    window = Window.of(operator, sizes, kernel, dilation, padding, stride)
    layer = Convolution(image, view(weight, weight_axes(weight.ndim)), window, groups)
    return in_layout(add_bias(implemented(layer, IMPLEMENTATIONS), bias, operator), layout)


@dataclass(frozen=True)
class Convolution:
    image: te.Tensor  # channels last
    matrix: te.Tensor  # (*kernel, inputs of a group, outputs), or as an implementation prepared it
    window: Window
    groups: int

    @property
    def is_depthwise(self) -> bool:
        """Then each group's product would have a single column."""
        return bool(1 < self.groups == shape_of(self.image)[-1] == shape_of(self.matrix)[-1])

    def suits_winograd(self, tile: int, stride: int) -> bool:
        tiling = Tiling(self.window, tile)
        if self.is_depthwise or not Tiling.suits(self.window) or tiling.stride != stride:
            return False
        keeps_groups_apart = self.groups == 1 or volume(tiling.phases) == 1
        return keeps_groups_apart and tiling.side in winograd.SIDES


def _by_im2col(layer: Convolution) -> te.Tensor:
    columns = layer.window.windows_to_multiply(layer.image)
    inputs = shape_of(layer.matrix)[-2]

    def window_element(pixel: Sequence[Expr], k: Sequence[Expr], group: Expr) -> Expr:
        return columns(*pixel, *k[:-1], group * inputs + k[-1])

    rows = [shape_of(layer.image)[0], *layer.window.counts]
    return product(rows, window_element, layer.matrix, groups=layer.groups)


def _by_channel(layer: Convolution) -> te.Tensor:
    image, window = layer.image, layer.window
    matrix = contiguous(layer.matrix)

    def element(*at: Expr) -> Expr:
        taps = [over(size) for size in window.kernel]
        pixel, inside = window.pixel(at[1:-1], [tap.var for tap in taps])
        term = image(at[0], *pixel, at[-1]) * matrix(*taps, 0, at[-1])
        return te.sum(te.if_then_else(inside, term, like(0, term)), axis=taps)

    shape = [shape_of(image)[0], *window.counts, layer.groups]
    return stage(shape, element, "depthwise", requires=window.requires)


def _by_winograd(tile: int, stride: int) -> Implementation[Convolution]:
    def applies(layer: Convolution) -> bool:
        return layer.suits_winograd(tile, stride)

    def declare(layer: Convolution) -> te.Tensor:
        return winograd.convolve(layer.image, layer.matrix, layer.window)

    preparation = {"winograd_tile": tile} | ({"winograd_stride": stride} if stride > 1 else {})
    return Implementation(f"winograd{tile}", applies, declare, preparation)


def _by_late_winograd(tile: int) -> Implementation[Convolution]:
    """It transforms the weights at each run, which on a small map is quicker than reading more."""

    def applies(layer: Convolution) -> bool:
        return layer.suits_winograd(tile, stride=1)

    def declare(layer: Convolution) -> te.Tensor:
        matrix = winograd.transform_weight(layer.matrix, tile)
        return winograd.convolve(layer.image, matrix, layer.window)

    preparation = {"winograd_tile": tile, "is_late": True}
    return Implementation(f"winograd{tile}_late", applies, declare, preparation)


IMPLEMENTATIONS: Sequence[Implementation[Convolution]] = (
    Implementation("depthwise", lambda layer: layer.is_depthwise, _by_channel),
    Implementation("im2col", lambda layer: not layer.is_depthwise, _by_im2col),
    *(_by_winograd(tile, stride) for tile in range(2, 7) for stride in range(1, 5)),
    *map(_by_late_winograd, (2, 4)),
)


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
    operator = f"conv_transpose{input.ndim - 2}d"
    image = channels_last(input, layout)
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
    batch, *counts, _ = shape_of(image)
    all_inputs, outputs, *kernel = shape_of(weight)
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
