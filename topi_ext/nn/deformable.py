"""Deformable convolution: each tap of each window reads the image where its offset says."""

import functools
import operator
from collections.abc import Sequence

from tvm import te, tirx
from tvm.ir import Expr

from topi_ext.language.expressions import dtype_of
from topi_ext.language.requirements import (
    Requirement,
    check_floats,
    check_rank,
    check_same_dtype,
    require_shape,
)
from topi_ext.language.sizes import Ints, Shape, Size, as_index, shape_of, static, volume
from topi_ext.language.stage import Role, in_strips, stage
from topi_ext.language.widening import widening
from topi_ext.nn.convolution import check_groups, weight_axes, weight_shape
from topi_ext.nn.sampling import pixel_or_none, value_or_zero
from topi_ext.nn.window import Window
from topi_ext.scalars.arithmetic import like
from topi_ext.tensor.matmul import add_bias, product
from topi_ext.tensor.movement import channels_last, contiguous, in_layout, view


@widening
def deform_conv2d(
    input: te.Tensor,
    offset: te.Tensor,
    weight: te.Tensor,
    bias: te.Tensor | None = None,
    stride: Ints = 1,
    padding: Ints = 0,
    dilation: Ints = 1,
    mask: te.Tensor | None = None,
    layout: str = "NCHW",
) -> te.Tensor:
    """As `torchvision.ops.deform_conv2d`. The offsets and the mask are in `layout` too."""
    shape = weight_shape("deform_conv2d", input, weight, bias)
    taps = DeformedTaps(input, offset, mask, shape, stride, padding, dilation, layout)
    columns = taps.columns()

    def sample(pixel: Sequence[Expr], k: Sequence[Expr], group: Expr) -> Expr:
        return columns(*pixel, *k[:-1], *taps.split(group * shape[1] + k[-1]))

    total = product(taps.shape[:3], sample, view(weight, weight_axes(4)), groups=taps.groups)
    return in_layout(add_bias(in_strips(total, 3), bias, "deform_conv2d"), layout)


class DeformedTaps:
    """The checked arguments, and where each tap lies. `shape` is (N, *windows, *kernel, sets).

    Each set of channels has offsets of its own, and each group of them weights of its own.
    """

    def __init__(
        self,
        input: te.Tensor,
        offset: te.Tensor,
        mask: te.Tensor | None,
        weight: Shape,
        stride: Ints,
        padding: Ints,
        dilation: Ints,
        layout: str,
    ) -> None:
        check_rank(input, 4, "deform_conv2d: the input")
        check_rank(offset, 4, "deform_conv2d: the offsets")
        check_floats(input, "deform_conv2d: the input")
        check_same_dtype("deform_conv2d", input=input, offset=offset, mask=mask)
        self.image = contiguous(channels_last(input, layout))
        self._moves = channels_last(offset, layout)
        self._gains = None if mask is None else channels_last(mask, layout)
        batch, *sizes, channels = shape_of(self.image)
        outputs, inputs, *kernel = weight
        channels = static(channels, "deform_conv2d: the channel count")
        self.groups = max(channels // max(inputs, 1), 1)
        check_groups("deform_conv2d", channels, inputs, outputs, self.groups)
        self.window = window = Window.of("deform_conv2d", sizes, kernel, dilation, padding, stride)
        moves = static(shape_of(self._moves)[-1], "deform_conv2d: the offsets' channels")
        sets = moves // (2 * volume(kernel))
        if not sets or channels % sets:
            raise ValueError(
                f"deform_conv2d: {moves} offset channels must be 2 for each of {volume(kernel)} "
                f"taps, times a number of groups that divides the input's {channels} channels"
            )
        self.shape = [batch, *window.counts, *kernel, sets]
        self.members = channels // sets
        self.requires = window.requires + self._fits(self._moves, "offsets", 2)
        self.requires += [] if self._gains is None else self._fits(self._gains, "mask", 1)
        self._positions = [
            stage(self.shape, functools.partial(self._position, axis), "at", Role.TABLE)
            for axis in (0, 1)
        ]

    def columns(self) -> te.Tensor:
        """The im2col matrix with each tap moved: (*shape, members)."""

        def element(*at: Expr) -> Expr:
            terms = (
                self.share(0, at, i) * self.share(1, at, j) * self.corner(at, i, j)
                for i in (0, 1)
                for j in (0, 1)
            )
            return self.masked(at, functools.reduce(operator.add, terms))

        shape = [*self.shape, self.members]
        return stage(shape, element, "columns", Role.TABLE, requires=self.requires)

    def split(self, channel: Expr) -> tuple[Expr, Expr]:
        """A channel's set, and its place in that."""
        return channel // self.members, channel % self.members

    def pixel(self, axis: int, at: Shape, side: Size) -> Expr:
        """The pixel before (side 0) or after (side 1) a tap, or -1 for none."""
        whole = tirx.floor(self._positions[axis](*at[:6]))
        size = shape_of(self.image)[1 + axis]
        return pixel_or_none(whole + as_index(side).astype(dtype_of(whole)), size)

    def share(self, axis: int, at: Shape, side: Size) -> Expr:
        x = self._positions[axis](*at[:6])
        past = x - tirx.floor(x)
        if isinstance(side, int):
            return past if side else like(1, x) - past
        return tirx.Select(side > 0, past, like(1, x) - past)

    def corner(self, at: Shape, lower: Size, right: Size) -> Expr:
        """One of the four values around a tap, for the channel at `at[5:]`."""
        pixel = [self.pixel(0, at, lower), self.pixel(1, at, right)]
        return value_or_zero(self.image, at[0], pixel, at[5] * self.members + at[6])

    def masked(self, at: Shape, value: Expr) -> Expr:
        return value if self._gains is None else value * self._gains(*at[:3], self._number(at))

    def _number(self, at: Shape) -> Expr:
        """A tap's channel in the mask."""
        return (at[5] * self.shape[3] + at[3]) * self.shape[4] + at[4]

    def _position(self, axis: int, *at: Expr) -> Expr:
        slide = self.window.slides[axis]
        start = slide.padded_position(at[1 + axis], at[3 + axis]) - slide.before
        x = start.astype(dtype_of(self.image)) + self._moves(*at[:3], 2 * self._number(at) + axis)
        return tirx.Select(tirx.abs(x) > like(2**30, x), like(-2, x), x)

    def _fits(self, tensor: te.Tensor, name: str, for_each_tap: int) -> list[Requirement]:
        shape = [*self.shape[:3], for_each_tap * volume(self.shape[3:])]
        return require_shape(tensor, shape, f"deform_conv2d: with channels last, the {name}")
