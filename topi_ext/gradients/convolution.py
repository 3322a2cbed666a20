"""Gradients of convolution, in any number of dimensions."""

from collections.abc import Callable, Sequence

from tvm import te
from tvm.ir import Expr

from topi_ext.language.expressions import dtype_of, over
from topi_ext.language.requirements import Requirement, check_same_dtype, require_shape
from topi_ext.language.sizes import Ints, Shape, as_index, shape_of, static, volume
from topi_ext.language.stage import requiring, stage, table_of
from topi_ext.language.widening import widening
from topi_ext.nn.convolution import check_groups, spread, weight_shape
from topi_ext.nn.window import Window
from topi_ext.tensor.matmul import product
from topi_ext.tensor.movement import channels_last, in_layout, reshape, view
from topi_ext.tensor.reduction import channel_sums


@widening
def conv_input(
    grad: te.Tensor,
    weight: te.Tensor,
    input_shape: Shape,
    stride: Ints = 1,
    padding: Ints | str = 0,
    dilation: Ints = 1,
    groups: int = 1,
    layout: str = "NCHW",
) -> te.Tensor:
    """`input_shape` is (N, C, ...) in either layout."""
    batch, channels, *sizes = input_shape
    slopes = channels_last(grad, layout)
    outputs, inputs, *kernel = weight_shape("conv_input", grad, weight, None)
    check_groups("conv_input", channels, inputs, outputs, groups)
    window = Window.of("conv_input", sizes, kernel, dilation, padding, stride)
    requires = require_grad(slopes, [batch, *window.counts, outputs], "conv_input")
    return in_layout(requiring(spread(slopes, weight, window, groups), requires), layout)


@widening
def conv_weight(
    grad: te.Tensor,
    input: te.Tensor,
    kernel_size: Ints,
    stride: Ints = 1,
    padding: Ints | str = 0,
    dilation: Ints = 1,
    groups: int = 1,
    layout: str = "NCHW",
) -> te.Tensor:
    """(O, C/groups, *kernel) from either layout."""
    check_same_dtype("conv_weight", grad=grad, input=input)
    image, slopes = channels_last(input, layout), channels_last(grad, layout)
    batch, *sizes, channels = shape_of(image)
    outputs = static(shape_of(slopes)[-1], "conv_weight: the gradient's channel count")
    check_groups("conv_weight", channels, channels // max(groups, 1), outputs, groups)
    window = Window.of("conv_weight", sizes, kernel_size, dilation, padding, stride)
    requires = require_grad(slopes, [batch, *window.counts, outputs], "conv_weight")
    columns = window.windows(image)
    if 1 < groups == channels == outputs:
        return requiring(_depthwise_weight(slopes, columns, window), requires)
    total = weight_of_columns(slopes, columns, [channels // groups, *window.kernel], groups)
    return requiring(total, requires)


@widening
def conv_bias(grad: te.Tensor, layout: str = "NCHW") -> te.Tensor:
    total = channel_sums(channels_last(grad, layout))
    return stage(total.shape, lambda c: total(c).astype(dtype_of(grad)), "conv_bias")


def mirrored(weight: te.Tensor, groups: int) -> te.Tensor:
    """The weight with which, at a stride of 1, a convolution of `grad` is `conv_input`."""
    all_outputs, inputs, *kernel = shape_of(weight)
    outputs = all_outputs // groups

    def element(c: Expr, o: Expr, *tap: Expr) -> Expr:
        opposite = (size - 1 - i for size, i in zip(kernel, tap, strict=True))
        return weight(c // inputs * outputs + o, c % inputs, *opposite)

    return stage([groups * inputs, outputs, *kernel], element, "mirrored")


def weight_of_columns(
    slopes: te.Tensor, column: Callable[..., Expr], rows: Shape, groups: int
) -> te.Tensor:
    """(O, *rows): over all pixels, `slopes` times `column(*pixel, *tap, channel)`."""
    outputs = shape_of(slopes)[-1]

    def left(row: Sequence[Expr], pixel: Sequence[Expr], group: Expr) -> Expr:
        return column(*pixel, *row[1:], group * rows[0] + row[0])

    matrix = reshape(product(rows, left, slopes, groups=groups), [volume(rows), outputs])
    return reshape(view(matrix, (1, 0)), [outputs, *rows])


def require_grad(slopes: te.Tensor, shape: Shape, operator: str) -> list[Requirement]:
    return require_shape(slopes, shape, f"{operator}: with channels last, the gradient")


def _depthwise_weight(slopes: te.Tensor, columns: te.Tensor, window: Window) -> te.Tensor:
    batch, height, *rest, channels = shape_of(slopes)

    def line(n: Expr, y: Expr, *at: Expr) -> Expr:
        k = [over(size) for size in rest]
        term = slopes(n, y, *k, at[-1]) * columns(n, y, *k, *at)
        return te.sum(term, axis=k) if k else term

    lines = stage([batch, height, *window.kernel, channels], line, "lines")

    def total(*at: Expr) -> Expr:
        k = [over(batch), over(height)]
        return te.sum(lines(*k, *at).astype("float64"), axis=k)

    totals = table_of(stage([*window.kernel, channels], total, "totals"))
    shape = [channels, as_index(1), *window.kernel]
    dtype = dtype_of(slopes)
    return stage(shape, lambda c, _, *tap: totals(*tap, c).astype(dtype), "conv_weight")
