"""Convolution, as the im2col matrix times the weights."""

from collections.abc import Sequence

from tvm import te
from tvm.ir import Expr

from topi_ext.movement import channels_last, contiguous, in_layout, view
from topi_ext.product import add_bias, product
from topi_ext.sizes import Ints, per_axis, shape_of, static
from topi_ext.stage import check_rank, check_same_dtype, over, stage
from topi_ext.window import Window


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
    check_rank(weight, 4, "conv2d: the weight")
    check_same_dtype("conv2d", input=input, weight=weight, bias=bias)
    image = channels_last(input, layout)
    batch, *_, channels = shape_of(image)
    outputs, inputs, *kernel = (static(s, "conv2d: the weight's shape") for s in shape_of(weight))
    _check_groups(static(channels, "conv2d: the channel count"), inputs, outputs, groups)
    window = Window.of("conv2d", image, kernel, dilation, padding, stride)
    columns, matrix = window.windows(image), view(weight, weight_axes(weight.ndim))

    def window_element(pixel: Sequence[Expr], k: Sequence[Expr], group: Expr) -> Expr:
        return columns(*pixel, *k[:-1], group * inputs + k[-1])

    def depthwise(*at: Expr) -> Expr:
        taps = [over(size) for size in kernel]
        return te.sum(columns(*at[:-1], *taps, at[-1]) * matrix(*taps, 0, at[-1]), axis=taps)

    if groups == channels == outputs:  # each product would have a single column
        matrix = contiguous(matrix)
        total = stage([batch, *window.counts, outputs], depthwise, "depthwise")
    else:
        total = product([batch, *window.counts], window_element, matrix, groups=groups)
    return in_layout(add_bias(total, bias, "conv2d"), layout)


def weight_axes(rank: int) -> tuple[int, ...]:
    """The order that turns a weight into its matrix: (*kernel, inputs, outputs)."""
    return (*range(2, rank), 1, 0)


def _check_groups(channels: int, inputs: int, outputs: int, groups: int) -> None:
    per_axis(groups, 1, "conv2d: groups", minimum=1)
    if channels % groups or outputs % groups or outputs == 0:
        raise ValueError(
            f"conv2d: cannot split {channels} input and {outputs} output channels "
            f"into {groups} groups"
        )
    if inputs * groups != channels:
        raise ValueError(
            f"conv2d: weight has {inputs} input channels, but the data has {channels} channels "
            f"in {groups} groups (expected {channels // groups})"
        )
