"""Gradients of deformable convolution. That of its bias is `conv_bias`."""

from collections.abc import Callable, Sequence

from tvm import te, tirx
from tvm.ir import Expr

from topi_ext.gradients.convolution import require_grad, weight_of_columns
from topi_ext.language.expressions import over
from topi_ext.language.requirements import check_same_dtype
from topi_ext.language.sizes import Ints, Shape, shape_of, unravel, volume
from topi_ext.language.stage import requiring, stage, table_of
from topi_ext.language.widening import widening
from topi_ext.nn.convolution import weight_shape
from topi_ext.nn.deformable import DeformedTaps
from topi_ext.tensor.indexing import scattered
from topi_ext.tensor.matmul import product
from topi_ext.tensor.movement import channels_last, contiguous, in_layout, reshape


@widening
def deform_conv2d_data(
    grad: te.Tensor,
    input: te.Tensor,
    offset: te.Tensor,
    weight: te.Tensor,
    stride: Ints = 1,
    padding: Ints = 0,
    dilation: Ints = 1,
    mask: te.Tensor | None = None,
    layout: str = "NCHW",
) -> list[te.Tensor]:
    """For the input, the offsets and, if there is one, the mask. They share most of their work."""
    shape = weight_shape("deform_conv2d", input, weight, None)
    taps = DeformedTaps(input, offset, mask, shape, stride, padding, dilation, layout)
    column = _column_slopes(_slopes(grad, taps, shape[0], layout), weight, taps)

    def corner_sum(*at: Expr) -> Expr:
        member = over(taps.members)
        own = [*at[:6], member.var]
        return te.sum(column(*own) * taps.corner(own, *at[6:]), axis=member)

    corners = table_of(stage([*taps.shape, 2, 2], corner_sum, "corners"))

    def across(at: Shape, lower: int) -> Expr:
        left, right = (taps.share(1, at, j) * corners(*at, lower, j) for j in (0, 1))
        return left + right

    def down(at: Shape, right: int) -> Expr:
        upper, lower = (taps.share(0, at, i) * corners(*at, i, right) for i in (0, 1))
        return upper + lower

    def for_offset(at: Shape, axis: Expr) -> Expr:
        slope = tirx.Select(axis > 0, down(at, 1) - down(at, 0), across(at, 1) - across(at, 0))
        return taps.masked(at, slope)

    def for_mask(at: Shape, _: Expr) -> Expr:
        return taps.share(0, at, 0) * across(at, 0) + taps.share(0, at, 1) * across(at, 1)

    results = [_onto_image(column, taps), _for_each_tap(taps, 2, for_offset)]
    results += [] if mask is None else [_for_each_tap(taps, 1, for_mask)]
    return [in_layout(result, layout) for result in results]


@widening
def deform_conv2d_weight(
    grad: te.Tensor,
    input: te.Tensor,
    offset: te.Tensor,
    weight_shape: Sequence[int],
    stride: Ints = 1,
    padding: Ints = 0,
    dilation: Ints = 1,
    mask: te.Tensor | None = None,
    layout: str = "NCHW",
) -> te.Tensor:
    taps = DeformedTaps(input, offset, mask, weight_shape, stride, padding, dilation, layout)
    slopes = _slopes(grad, taps, weight_shape[0], layout)
    columns = taps.columns()
    return weight_of_columns(
        slopes, lambda *at: columns(*at[:-1], *taps.split(at[-1])), weight_shape[1:], taps.groups
    )


def _slopes(grad: te.Tensor, taps: DeformedTaps, outputs: int, layout: str) -> te.Tensor:
    check_same_dtype("deform_conv2d", grad=grad, input=taps.image)
    slopes = contiguous(channels_last(grad, layout))
    fits = require_grad(slopes, [*taps.shape[:3], outputs], "deform_conv2d")
    return requiring(slopes, taps.requires + fits)


def _column_slopes(slopes: te.Tensor, weight: te.Tensor, taps: DeformedTaps) -> Callable[..., Expr]:
    """The gradient of `taps.columns()`."""
    all_outputs, inputs, *kernel = shape_of(weight)
    outputs = all_outputs // taps.groups

    def by_tap(i: Expr, j: Expr, o: Expr, c: Expr) -> Expr:
        return weight(c // inputs * outputs + o, c % inputs, i, j)

    def left(at: Sequence[Expr], k: Sequence[Expr], group: Expr) -> Expr:
        return slopes(*at[2:], group * outputs + k[0])

    matrix = stage([*kernel, outputs, taps.groups * inputs], by_tap, "by_tap")
    total = product(taps.shape[:3], left, matrix, batch_axes=2, groups=taps.groups)
    return lambda *at: total(*at[3:5], *at[:3], at[5] * taps.members + at[6])


def _onto_image(column: Callable[..., Expr], taps: DeformedTaps) -> te.Tensor:
    def place(at: Shape) -> Shape:
        return [at[0], taps.pixel(0, at, at[6]), taps.pixel(1, at, at[7]), at[5], at[8]]

    def value(*at: Expr) -> Expr:
        share = taps.masked(at, taps.share(0, at, at[6]) * taps.share(1, at, at[7]))
        return share * column(*at[:6], at[8])

    shape = shape_of(taps.image)
    by_set = [*shape[:3], taps.shape[5], taps.members]
    return reshape(scattered(by_set, [*taps.shape, 2, 2, taps.members], place, value, "sum"), shape)


def _for_each_tap(
    taps: DeformedTaps, count: int, value: Callable[[Shape, Expr], Expr]
) -> te.Tensor:
    """A channels-last image of `count` values a tap, in the order of the offsets."""
    *pixels, height, width, sets = taps.shape

    def element(*at: Expr) -> Expr:
        own_set, i, j, which = unravel(at[3], [sets, height, width, count])
        return value([*at[:3], i, j, own_set], which)

    return stage([*pixels, volume([sets, height, width, count])], element, "for_each_tap")
