"""A window that slides over an image: its options, its size formula, and what it sees."""

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

from tvm import te
from tvm.ir import Expr

from topi_ext.language.expressions import over
from topi_ext.language.requirements import Requirement, require
from topi_ext.language.sizes import (
    Ints,
    Shape,
    Size,
    ceil_div,
    greatest,
    least,
    per_axis,
    shape_of,
    shape_text,
    simplified,
    volume,
)
from topi_ext.language.stage import Role, note, stage
from topi_ext.scalars.arithmetic import Scalar, add, like
from topi_ext.tensor.movement import inverse, is_permutation, pad, view
from topi_ext.tensor.reduction import REDUCERS

# Written out, a sum's tests for the border are fixed, and so leave its middle to vectors.
_MOST_WRITTEN_OUT = 9
_NARROWEST_WIDE_PADDING = 6
_MOST_COLOURS = 4


def has_wide_padding(padding: Sequence[int], dilation: Sequence[int]) -> bool:
    """Whether many taps lie far outside the image, as in an atrous pyramid."""
    return any(p >= _NARROWEST_WIDE_PADDING and d > 1 for p, d in zip(padding, dilation))


def _padded(image: te.Tensor, before: Shape, after: Shape, fill: Scalar) -> te.Tensor:
    """A photograph's planes stay apart, since so few channels would be interleaved one by one."""
    channels = shape_of(image)[-1]
    if not (isinstance(channels, int) and channels <= _MOST_COLOURS and is_permutation(image)):
        return pad(image, before, after, fill)
    axes = list(note(image, "axes"))
    before, after = ([widths[axis] for axis in inverse(axes)] for widths in (before, after))
    return view(pad(image.op.input_tensors[0], before, after, fill), axes)


@dataclass(frozen=True)
class Slide:
    """The window along one axis."""

    size: Size
    kernel: int
    dilation: int
    before: int
    after: int
    stride: int
    ceil_mode: bool
    given_count: Size | None = None

    @property
    def span(self) -> int:
        return self.dilation * (self.kernel - 1) + 1

    @property
    def count(self) -> Size:
        if self.given_count is not None:
            return self.given_count
        room = self.size + self.before + self.after - self.span
        if not self.ceil_mode:
            return simplified(room // self.stride + 1)
        last_inside = (self.size + self.before - 1) // self.stride  # none starts in the padding
        return simplified(least((room + self.stride - 1) // self.stride, last_inside) + 1)

    def padded_position(self, window: Expr, tap: Expr) -> Expr:
        return window * self.stride + (tap * self.dilation if self.kernel > 1 else 0)

    @property
    def overlaps(self) -> int:
        """How many windows may cover one pixel."""
        return ceil_div(self.kernel, self.stride) if self.dilation == 1 else self.kernel

    def covering(self, pixel: Expr, overlap: Size) -> tuple[Expr, Size, Expr]:
        """One of those windows, its tap that lies on the pixel, and whether there is one."""
        position = pixel + self.before
        if self.dilation == 1:
            window = position // self.stride - overlap
            tap = position % self.stride + overlap * self.stride
            exists = tap < self.kernel
        else:
            window = (position - overlap * self.dilation) // self.stride
            tap = overlap
            exists = ((position - overlap * self.dilation) % self.stride).equal(0)
        return window, tap, te.all(exists, window >= 0, window < self.count)


@dataclass(frozen=True)
class Window:
    slides: tuple[Slide, ...]
    requires: list[Requirement]

    @classmethod
    def of(
        cls,
        operator: str,
        sizes: Shape,
        kernel_size: Ints,
        dilation: Ints,
        padding: Ints | str,
        stride: Ints,
        ceil_mode: bool = False,
    ) -> Self:
        """Check the options against an image of these `sizes`."""
        kernels, dilations, strides = (
            per_axis(value, len(sizes), f"{operator}: {name}", minimum=1)
            for name, value in dict(
                kernel_size=kernel_size, dilation=dilation, stride=stride
            ).items()
        )
        if padding == "same" and max(strides) == 1:
            totals = [d * (k - 1) for d, k in zip(dilations, kernels, strict=True)]
            before = [t // 2 for t in totals]
            after = [t - t // 2 for t in totals]
        elif padding == "same":
            raise ValueError(f'{operator}: padding "same" needs a stride of 1, not {stride}')
        else:
            amounts: Any = 0 if padding == "valid" else padding
            before = after = list(per_axis(amounts, len(sizes), f"{operator}: padding", minimum=0))
        options = zip(
            sizes, kernels, dilations, before, after, strides, itertools.repeat(ceil_mode)
        )
        slides = tuple(Slide(*along) for along in options)
        message = (
            f"{operator}: a window that spans {tuple(s.span for s in slides)} does not fit in "
            f"an image of {shape_text(sizes)} with padding {shape_text(before)}"
        )
        fits = [size >= 1 for slide in slides for size in (slide.count, slide.size)]
        return cls(slides, [r for condition in fits for r in require(condition, message)])

    @classmethod
    def giving(
        cls,
        operator: str,
        counts: Shape,
        kernel: Sequence[int],
        dilation: Ints,
        padding: Ints,
        stride: Ints,
        output_padding: Ints,
    ) -> Self:
        """`counts` windows over the image that they just cover, as in a transposed convolution."""
        given = dict(dilation=dilation, stride=stride, padding=padding)
        options = [
            per_axis(value, len(counts), f"{operator}: {name}", minimum=int("padding" not in name))
            for name, value in (given | {"output_padding": output_padding}).items()
        ]
        slides = tuple(
            Slide(
                simplified((n - 1) * s - 2 * p + d * (k - 1) + 1 + extra), k, d, p, p, s, False, n
            )
            for n, k, d, s, p, extra in zip(counts, kernel, *options, strict=True)
        )
        message = (
            f"{operator}: an input of {shape_text(counts)} with padding {padding} leaves nothing"
        )
        fits = [size >= 1 for slide in slides for size in (slide.count, slide.size)]
        return cls(slides, [r for condition in fits for r in require(condition, message)])

    @property
    def kernel(self) -> list[int]:
        return [slide.kernel for slide in self.slides]

    @property
    def counts(self) -> list[Size]:
        return [slide.count for slide in self.slides]

    def windows(self, image: te.Tensor, fill: Scalar = 0) -> te.Tensor:
        """The im2col matrix of a channels-last image, as (N, *windows, *kernel, C)."""
        rank = len(self.slides)
        batch, *_, channels = shape_of(image)
        before = [slide.before for slide in self.slides]
        after = [slide.after + (slide.stride - 1) * slide.ceil_mode for slide in self.slides]
        if any(before + after):
            image = _padded(image, [0, *before, 0], [0, *after, 0], fill)

        def element(n: Expr, *at: Expr) -> Expr:
            return image(n, *self._padded(at[:rank], at[rank:-1]), at[-1])

        shape = [batch, *self.counts, *self.kernel, channels]
        return stage(shape, element, "windows", Role.IM2COL, requires=self.requires)

    def windows_to_multiply(self, image: te.Tensor) -> te.Tensor:
        """`windows`. One pixel of zeros stands for a wide border, which a product may skip."""
        rank = len(self.slides)
        batch, *sizes, channels = shape_of(image)
        before, dilation = zip(*((slide.before, slide.dilation) for slide in self.slides))
        if not has_wide_padding(before, dilation):
            return self.windows(image)
        border = [0, *[1] * rank, 0]
        padded = pad(image, border, border)

        def element(n: Expr, *at: Expr) -> Expr:
            pixel, _ = self.pixel(at[:rank], at[rank:-1])
            near = (greatest(least(i, size) + 1, 0) for i, size in zip(pixel, sizes, strict=True))
            return padded(n, *near, at[-1])

        shape = [batch, *self.counts, *self.kernel, channels]
        return stage(shape, element, "windows", requires=self.requires, has_many_zeros=True)

    def overlap_sum(self, read: Callable[[Shape, Shape], Expr], pixel: Sequence[Expr]) -> Expr:
        """The sum of `read(window, tap)` over all that lie on a pixel: `windows`, backwards."""

        def term(overlaps: Shape) -> Expr:
            window, tap, exist = zip(*map(Slide.covering, self.slides, pixel, overlaps))
            value = read(window, tap)
            return te.if_then_else(te.all(*exist), value, like(0, value))

        counts = [slide.overlaps for slide in self.slides]
        if volume(counts) <= _MOST_WRITTEN_OUT:
            return functools.reduce(add, map(term, itertools.product(*map(range, counts))))
        k = [over(count) for count in counts]
        return REDUCERS["sum"](term([axis.var for axis in k]), axis=k)

    def pixel(self, window: Sequence[Expr], tap: Sequence[Expr]) -> tuple[list[Expr], Expr]:
        """Where in the image a window's tap lies, and whether that is inside it."""
        at = [i - slide.before for i, slide in zip(self._padded(window, tap), self.slides)]
        return at, te.all(*(te.all(i >= 0, i < s.size) for i, s in zip(at, self.slides)))

    def _padded(self, window: Sequence[Expr], tap: Sequence[Expr]) -> list[Expr]:
        return [s.padded_position(w, t) for s, w, t in zip(self.slides, window, tap, strict=True)]
