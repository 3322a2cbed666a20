"""Any convolution as a plain 2-D one over square tiles, which is what Winograd takes.

A stride folds each square of pixels into the channels, and so shortens the kernel. A third
dimension's taps fold in too. A dilation deals the pixels out to several smaller images.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from tvm import te
from tvm.ir import Expr

from topi_ext.language.expressions import dtype_of
from topi_ext.language.sizes import Shape, Size, ceil_div, least, same, shape_of, volume
from topi_ext.language.stage import stage
from topi_ext.nn.window import Slide, Window
from topi_ext.scalars.arithmetic import constant
from topi_ext.tensor.movement import read_or


@dataclass(frozen=True)
class Tiling:
    """The window's last two axes are cut into tiles of outputs, each from a patch of pixels."""

    window: Window
    tile: int

    @staticmethod
    def suits(window: Window) -> bool:
        slides = window.slides
        if len(slides) < 2 or any(slide.before != slide.after for slide in slides):
            return False
        down, across = ((slide.kernel, slide.stride, slide.dilation) for slide in slides[-2:])
        kernel, stride, dilation = down
        return down == across and kernel > stride and 1 in (stride, dilation)

    @classmethod
    def with_side(cls, window: Window, side: int) -> "Tiling":
        return cls(window, side - cls(window, 0).taps + 1)

    @property
    def kernel(self) -> int:
        return self.window.slides[-1].kernel

    @property
    def stride(self) -> int:
        return self.window.slides[-1].stride

    @property
    def dilation(self) -> int:
        return self.window.slides[-1].dilation

    @property
    def taps(self) -> int:
        """Of the folded kernel, along an axis."""
        return int(ceil_div(self.kernel, self.stride))

    @property
    def side(self) -> int:
        """Of a patch."""
        return self.tile + self.taps - 1

    @property
    def phases(self) -> list[int]:
        """The axes that fold into the channels, before those."""
        return [*self.window.kernel[:-2], self.stride, self.stride]

    @property
    def counts(self) -> list[Size]:
        """The tiles down and across."""
        return [ceil_div(count, self.tile * self.dilation) for count in self.window.counts[-2:]]

    def images(self, batch: Size) -> list[Size]:
        """The axes that number the 2-D images."""
        return [batch, *self.window.counts[:-2], *[self.dilation] * (2 * (self.dilation > 1))]

    def folded(self, image: te.Tensor) -> te.Tensor:
        """(*images, rows, columns, channels), with the padding and whole patches."""
        batch, *_, channels = shape_of(image)
        slides = self.window.slides

        def element(*at: Expr) -> Expr:
            *which, row, column, channel = at
            *frame_taps, down, across, c = _split(channel, [*self.phases, channels])
            n, *frames, y, x = self.output_index(which, row, column)
            leading = map(Slide.padded_position, slides, frames, frame_taps)
            padded = [*leading, y * self.stride + down, x * self.stride + across]
            index = (n, *map(_in_image, slides, padded), c)
            return read_or(image, index, constant(0, dtype_of(image)), range(1, image.ndim - 1))

        sides = [count * self.tile + self.taps - 1 for count in self.counts]
        shape = [*self.images(batch), *sides, volume(self.phases) * channels]
        return stage(shape, element, "folded")

    def output_index(self, which: Shape, row: Size, column: Size) -> list[Size]:
        """Where a pixel of one of the `images` lies in the result."""
        if self.dilation == 1:
            return [*which, row, column]
        *leading, down, across = which
        return [*leading, row * self.dilation + down, column * self.dilation + across]

    def folded_index(self, at: Sequence[Expr]) -> tuple[list[Expr], Expr, Expr]:
        """Undoes `output_index`."""
        *leading, y, x = at
        step = self.dilation
        return (
            (leading, y, x) if step == 1 else ([*leading, y % step, x % step], y // step, x // step)
        )


def folded_matrix(matrix: te.Tensor, stride: int) -> te.Tensor:
    """(*kernel, inputs, outputs) -> (taps, taps, folded channels, outputs), filled with zeros."""
    *frames, kernel, _, inputs, outputs = shape_of(matrix)
    if not frames and stride == 1:
        return matrix
    channels = [*frames, stride, stride, inputs]

    def element(i: Expr, j: Expr, channel: Expr, o: Expr) -> Expr:
        *frame_taps, down, across, c = _split(channel, channels)
        at = (*frame_taps, i * stride + down, j * stride + across, c, o)
        return read_or(matrix, at, constant(0, dtype_of(matrix)), (len(frames), len(frames) + 1))

    taps = ceil_div(kernel, stride)
    return stage([taps, taps, volume(channels), outputs], element, "folded")


def _split(channel: Expr, shape: Shape) -> list[Size]:
    """With floor division, which TVM can take out of a vector of channels."""
    index: list[Size] = []
    for axis, size in enumerate(shape):
        quotient = channel // volume(shape[axis + 1 :])
        index.append(0 if size == 1 else quotient % size if volume(shape[:axis]) > 1 else quotient)
    return index


def _in_image(slide: Slide, position: Expr) -> Expr:
    """Past an edge with no padding, the last pixel repeats, so that a flat patch stays flat."""
    index: Expr = position - slide.before
    return least(index, slide.size - 1) if same(slide.after, 0) else index
