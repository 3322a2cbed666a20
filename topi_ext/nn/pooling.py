"""The maximum or the mean of each window, in any number of dimensions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tvm import te, tirx
from tvm.ir import Expr

from topi_ext.language.expressions import dtype_of, over
from topi_ext.language.requirements import check_rank, require
from topi_ext.language.sizes import (
    Ints,
    Shape,
    Size,
    as_index,
    ceil_div,
    greatest,
    least,
    ravel,
    shape_of,
    shape_text,
    volume,
)
from topi_ext.language.stage import stage
from topi_ext.nn.window import Slide, Window
from topi_ext.scalars.arithmetic import Scalar, is_nan
from topi_ext.tensor.movement import channels_last, in_layout
from topi_ext.tensor.reduction import REDUCERS, dtype_for_sum, first_position, is_peak, lowest

Pair = tuple[te.Tensor, te.Tensor]


def _higher(peak: Expr, pixel: Expr) -> Expr:
    """Windows share a pixel's test for NaN, and a NaN of all ones takes an OR, and not a blend."""
    larger = tirx.reinterpret("int32", tirx.Select(pixel > peak, pixel, peak))
    return tirx.reinterpret("float32", larger | tirx.Select(is_nan(pixel), -1, 0))


_PEAK = te.comm_reducer(_higher, lambda _: tirx.const(lowest("float32"), "float32"))


def max_pool(
    data: te.Tensor,
    kernel_size: Ints,
    stride: Ints,
    padding: Ints = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    layout: str = "NCHW",
) -> Pair:
    """Each window's maximum, and where in its plane that lies."""
    image = channels_last(data, layout)
    sizes = shape_of(image)[1:-1]
    window = Window.of("max_pool", sizes, kernel_size, dilation, padding, stride, ceil_mode)
    reducer = _PEAK if dtype_of(data) == "float32" else REDUCERS["max"]
    peaks = _pool(image, window, reducer, lowest(dtype_of(data)))
    places = _places(image, peaks, lambda _: window.kernel, lambda *at: window.pixel(*at)[0])
    return in_layout(peaks, layout), in_layout(places, layout)


def avg_pool(
    data: te.Tensor,
    kernel_size: Ints,
    stride: Ints,
    padding: Ints = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
    layout: str = "NCHW",
) -> te.Tensor:
    image = channels_last(data, layout)
    sizes = shape_of(image)[1:-1]
    window = Window.of("avg_pool", sizes, kernel_size, 1, padding, stride, ceil_mode)

    def total(value: Expr, axis: Sequence[Expr]) -> Expr:
        return te.sum(value.astype(dtype_for_sum(dtype_of(data), volume(window.kernel))), axis=axis)

    def divisor(pixel: Sequence[Expr]) -> Size:
        return divisor_override or pixels_counted(window, pixel, count_include_pad)

    return in_layout(_divided(_pool(image, window, total, 0), divisor, dtype_of(data)), layout)


def pixels_counted(window: Window, at: Shape, count_include_pad: bool) -> Size:
    """What the sum of the window at `at` is divided by."""

    def counted(slide: Slide, position: Expr) -> Size:
        start = position * slide.stride - slide.before
        if count_include_pad:
            return least(start + slide.kernel, slide.size + slide.after) - start
        return least(start + slide.kernel, slide.size) - greatest(start, 0)

    return volume(map(counted, window.slides, at))


def adaptive_avg_pool(data: te.Tensor, output_size: Shape, layout: str = "NCHW") -> te.Tensor:
    check_rank(data, len(output_size) + 2, "adaptive_avg_pool: the input")
    cells = _Cells(channels_last(data, layout), output_size)
    wide = dtype_for_sum(dtype_of(data), cells.most_pixels)
    totals = cells.pool(lambda value, axis: te.sum(value.astype(wide), axis=axis))
    means = _divided(totals, lambda at: volume(cells.lengths(at)), dtype_of(data))
    return in_layout(means, layout)


def adaptive_max_pool(data: te.Tensor, output_size: Shape, layout: str = "NCHW") -> Pair:
    check_rank(data, len(output_size) + 2, "adaptive_max_pool: the input")
    cells = _Cells(channels_last(data, layout), output_size)
    peaks = cells.pool(REDUCERS["max"])
    places = _places(cells.image, peaks, cells.lengths, cells.pixel)
    return in_layout(peaks, layout), in_layout(places, layout)


@dataclass(frozen=True)
class _Cells:
    """The windows of an adaptive pool."""

    image: te.Tensor
    counts: Shape

    @property
    def most_pixels(self) -> Size:
        return volume(ceil_div(size, count) + 1 for size, count in self._axes)

    def pixel(self, cell: Sequence[Expr], k: Shape) -> list[Expr]:
        return [i * size // count + step for i, (size, count), step in zip(cell, self._axes, k)]

    def lengths(self, cell: Sequence[Expr]) -> list[Size]:
        axes = zip(cell, self._axes, strict=True)
        return [ceil_div((i + 1) * size, count) - i * size // count for i, (size, count) in axes]

    def pool(self, reducer: Callable[..., Expr]) -> te.Tensor:
        batch, *sizes, channels = shape_of(self.image)

        def element(n: Expr, *at: Expr) -> Expr:
            k = [over(length) for length in self.lengths(at[:-1])]
            pixel = self.pixel(at[:-1], [axis.var for axis in k])
            return reducer(self.image(n, *pixel, at[-1]), axis=k)

        message = f"adaptive pool: the image of {shape_text(sizes)} is empty"
        requires = [r for size in sizes for r in require(size > 0, message)]
        return stage([batch, *self.counts, channels], element, "pool", requires=requires)

    @property
    def _axes(self) -> list[tuple[Size, Size]]:
        return [(size, greatest(n, 1)) for size, n in zip(shape_of(self.image)[1:], self.counts)]


def _pool(
    image: te.Tensor, window: Window, reducer: Callable[..., Expr], fill: Scalar
) -> te.Tensor:
    windows = window.windows(image, fill)
    batch, *_, channels = shape_of(image)

    def element(*at: Expr) -> Expr:
        taps = [over(size) for size in window.kernel]
        return reducer(windows(*at[:-1], *taps, at[-1]), axis=taps)

    return stage([batch, *window.counts, channels], element, "pool")


def _places(
    image: te.Tensor,
    peaks: te.Tensor,
    extents: Callable[[Sequence[Expr]], Shape],
    pixel: Callable[[Sequence[Expr], Sequence[Expr]], list[Expr]],
) -> te.Tensor:
    """Where each peak is in its plane: as in PyTorch, the first of equals but the last NaN."""
    sizes = shape_of(image)[1:-1]

    def signed_place(n: Expr, *at: Expr) -> Expr:
        def matches(k: Sequence[Expr]) -> Expr:
            place = pixel(at[:-1], k)
            inside = te.all(*(te.all(i >= 0, i < size) for i, size in zip(place, sizes)))
            return te.if_then_else(inside, is_peak(image(n, *place, at[-1]), peaks(n, *at)), False)

        def position(k: Sequence[Expr]) -> Expr:
            place = ravel(pixel(at[:-1], k), sizes)
            return tirx.Select(is_nan(peaks(n, *at)), -place, place)

        return first_position(extents(at[:-1]), matches, position)

    signed = stage(peaks.shape, signed_place, "argmax")
    return stage(peaks.shape, lambda *at: te.max(signed(*at), -signed(*at)), "places")


def _divided(totals: te.Tensor, divisor: Callable[[Sequence[Expr]], Size], dtype: str) -> te.Tensor:
    def element(*at: Expr) -> Expr:
        count = as_index(divisor(at[1:-1])).astype(dtype_of(totals))
        return te.div(totals(*at), count).astype(dtype)

    return stage(shape_of(totals), element, "mean")
