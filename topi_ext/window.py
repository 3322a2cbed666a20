"""A window that slides over an image: its options, its size formula, and what it sees."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from tvm import te
from tvm.ir import Expr

from topi_ext.movement import pad
from topi_ext.scalar import Scalar
from topi_ext.sizes import Ints, Size, least, per_axis, shape_of, shape_text, simplified
from topi_ext.stage import Requirement, Role, require, stage


@dataclass(frozen=True)
class Slide:
    """The window along one axis."""

    size: Any
    kernel: int
    dilation: int
    before: int
    after: int
    stride: int
    ceil_mode: bool

    @property
    def span(self) -> int:
        return self.dilation * (self.kernel - 1) + 1

    @property
    def count(self) -> Any:
        room = self.size + self.before + self.after - self.span
        if not self.ceil_mode:
            return simplified(room // self.stride + 1)
        last_inside = (self.size + self.before - 1) // self.stride  # none starts in the padding
        return simplified(least((room + self.stride - 1) // self.stride, last_inside) + 1)

    def padded_position(self, window: Expr, tap: Expr) -> Expr:
        return window * self.stride + (tap * self.dilation if self.kernel > 1 else 0)


@dataclass(frozen=True)
class Window:
    slides: tuple[Slide, ...]
    requires: list[Requirement]

    @classmethod
    def of(
        cls,
        operator: str,
        image: te.Tensor,
        kernel_size: Ints,
        dilation: Ints,
        padding: Ints | str,
        stride: Ints,
        ceil_mode: bool = False,
    ) -> Self:
        """Check the options against a channels-last image."""
        sizes = shape_of(image)[1:-1]
        kernels, dilations, strides = (
            per_axis(value, len(sizes), f"{operator}: {name}", minimum=1)
            for name, value in dict(
                kernel_size=kernel_size, dilation=dilation, stride=stride
            ).items()
        )
        if padding == "same" and max(strides) == 1:
            totals = [d * (k - 1) for d, k in zip(dilations, kernels, strict=True)]
            before, after = [t // 2 for t in totals], [t - t // 2 for t in totals]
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

    @property
    def kernel(self) -> list[int]:
        return [slide.kernel for slide in self.slides]

    @property
    def counts(self) -> list[Any]:
        return [slide.count for slide in self.slides]

    def windows(self, image: te.Tensor, fill: Scalar = 0) -> te.Tensor:
        """The im2col matrix of a channels-last image, as (N, *windows, *kernel, C)."""
        rank, (batch, *_, channels) = len(self.slides), shape_of(image)
        before = [slide.before for slide in self.slides]
        after = [slide.after + (slide.stride - 1) * slide.ceil_mode for slide in self.slides]
        if any(before + after):
            image = pad(image, [0, *before, 0], [0, *after, 0], fill)

        def element(n: Expr, *at: Expr) -> Expr:
            return image(n, *self._pixel(at[:rank], at[rank:-1]), at[-1])

        shape = [batch, *self.counts, *self.kernel, channels]
        return stage(shape, element, "windows", Role.IM2COL, requires=self.requires)

    def _pixel(self, window: Sequence[Expr], tap: Sequence[Expr]) -> list[Size]:
        return [s.padded_position(w, t) for s, w, t in zip(self.slides, window, tap, strict=True)]
