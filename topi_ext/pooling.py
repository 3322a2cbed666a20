"""The maximum or the mean of each window."""

from collections.abc import Callable, Sequence

from tvm import te
from tvm.ir import Expr

from topi_ext.movement import channels_last, in_layout
from topi_ext.reduction import REDUCERS, dtype_for_sum, lowest
from topi_ext.scalar import Scalar
from topi_ext.sizes import (
    Ints,
    Size,
    as_index,
    ceil_div,
    greatest,
    least,
    shape_of,
    shape_text,
    volume,
)
from topi_ext.stage import check_rank, dtype_of, over, require, stage
from topi_ext.window import Slide, Window


def max_pool2d(
    data: te.Tensor,
    kernel_size: Ints,
    stride: Ints,
    padding: Ints = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    layout: str = "NCHW",
) -> te.Tensor:
    check_rank(data, 4, "max_pool2d: the input")
    image = channels_last(data, layout)
    window = Window.of("max_pool2d", image, kernel_size, dilation, padding, stride, ceil_mode)
    return in_layout(_pool(image, window, REDUCERS["max"], lowest(dtype_of(data))), layout)


def avg_pool2d(
    data: te.Tensor,
    kernel_size: Ints,
    stride: Ints,
    padding: Ints = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
    layout: str = "NCHW",
) -> te.Tensor:
    check_rank(data, 4, "avg_pool2d: the input")
    image = channels_last(data, layout)
    window = Window.of("avg_pool2d", image, kernel_size, 1, padding, stride, ceil_mode)

    def counted(slide: Slide, position: Expr) -> Size:
        start = position * slide.stride - slide.before
        if count_include_pad:
            return least(start + slide.kernel, slide.size + slide.after) - start
        return least(start + slide.kernel, slide.size) - greatest(start, 0)

    def total(value: Expr, axis: Sequence[Expr]) -> Expr:
        return te.sum(value.astype(dtype_for_sum(dtype_of(data), volume(window.kernel))), axis=axis)

    def divisor(pixel: Sequence[Expr]) -> Size:
        return divisor_override or volume(map(counted, window.slides, pixel))

    return in_layout(_divided(_pool(image, window, total, 0), divisor, dtype_of(data)), layout)


def adaptive_avg_pool2d(
    data: te.Tensor, output_size: Sequence[Size], layout: str = "NCHW"
) -> te.Tensor:
    check_rank(data, 4, "adaptive_avg_pool2d: the input")
    image = channels_last(data, layout)
    batch, *sizes, channels = shape_of(image)

    def cells(pixel: Sequence[Expr]) -> tuple[list[Size], list[Size]]:
        """Where the window starts, and its length, along each axis."""
        axes = list(zip(pixel, sizes, (greatest(count, 1) for count in output_size), strict=True))
        starts = [i * size // count for i, size, count in axes]
        ends = [ceil_div((i + 1) * size, count) for i, size, count in axes]
        return starts, [end - start for start, end in zip(starts, ends, strict=True)]

    def total(n: Expr, *at: Expr) -> Expr:
        starts, lengths = cells(at[:-1])
        k = [over(length) for length in lengths]
        pixel = image(n, *(start + i.var for start, i in zip(starts, k, strict=True)), at[-1])
        return te.sum(pixel.astype(dtype_for_sum(dtype_of(data), volume(sizes))), axis=k)

    message = f"adaptive_avg_pool2d: the image of {shape_text(sizes)} is empty"
    requires = [r for size in sizes for r in require(size > 0, message)]
    totals = stage([batch, *output_size, channels], total, "pool", requires=requires)
    return in_layout(
        _divided(totals, lambda pixel: volume(cells(pixel)[1]), dtype_of(data)), layout
    )


def _pool(
    image: te.Tensor, window: Window, reducer: Callable[..., Expr], fill: Scalar
) -> te.Tensor:
    windows, (batch, *_, channels) = window.windows(image, fill), shape_of(image)

    def element(*at: Expr) -> Expr:
        taps = [over(size) for size in window.kernel]
        return reducer(windows(*at[:-1], *taps, at[-1]), axis=taps)

    return stage([batch, *window.counts, channels], element, "pool")


def _divided(totals: te.Tensor, divisor: Callable[[Sequence[Expr]], Size], dtype: str) -> te.Tensor:
    def element(*at: Expr) -> Expr:
        return te.div(totals(*at), as_index(divisor(at[1:-1])).astype(dtype_of(totals))).astype(
            dtype
        )

    return stage(shape_of(totals), element, "mean")
