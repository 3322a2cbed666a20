"""Convolution and pooling, whose padding may differ on the two sides of an axis."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from relay_frontend.importing import gathering, powers, reducing, reshaping, slicing, windows
from relay_frontend.importing.builder import Refused
from relay_frontend.importing.tensors import Operand, Tensor, rank_of, shape_of
from relay_frontend.onnx.context import Context, Given, converts
from relay_frontend.onnx.converters.creation import counting
from relay_frontend.op import convolution, movement, pooling
from topi_ext.language.sizes import Shape, Size, ceil_div, per_axis, shape_text
from topi_ext.tensor.reduction import lowest

Ints = Sequence[int]


@dataclass(frozen=True)
class Window:
    kernel: Ints
    strides: Ints
    dilations: Ints
    before: Shape
    after: Shape

    @classmethod
    def of(
        cls,
        ctx: Context,
        sizes: Shape,
        kernel: Any,
        auto_pad: str = "NOTSET",
        pads: Ints | None = None,
        strides: Ints | None = None,
        dilations: Ints | None = None,
        kernel_shape: Ints | None = None,
    ) -> "Window":
        rank = len(sizes)
        if list(kernel_shape or kernel) != list(kernel):
            raise ValueError(f"kernel_shape is {kernel_shape}, but the weight's is {list(kernel)}")
        given = dict(kernel_shape=kernel, strides=strides or 1, dilations=dilations or 1)
        kernel, steps, gaps = (per_axis(value, rank, name, 1) for name, value in given.items())
        widths = per_axis(pads or 0, 2 * rank, "pads", 0)
        if auto_pad in ("NOTSET", ""):
            return cls(kernel, steps, gaps, widths[:rank], widths[rank:])
        totals = [
            0 if auto_pad == "VALID" else ctx.maximum((k - 1) * gap - (size - 1) % step, 0)
            for size, k, step, gap in zip(sizes, kernel, steps, gaps)
        ]
        return cls(kernel, steps, gaps, *_sides(ctx, totals, auto_pad))

    @property
    def is_even(self) -> bool:
        sides = (*self.before, *self.after)
        return all(isinstance(n, int) for n in sides) and list(self.before) == list(self.after)

    def spans(self) -> list[int]:
        return [(k - 1) * gap + 1 for k, gap in zip(self.kernel, self.dilations)]

    def padded(self, ctx: Context, x: Tensor, value: Operand = 0, more: Shape = ()) -> Tensor:
        after = [
            ctx.simplify(n + extra) for n, extra in zip(self.after, more or [0] * len(self.after))
        ]
        return ctx.emit(windows.pad(ctx, x, [0, 0, *self.before], [0, 0, *after], value=value))

    def overhang(self, ctx: Context, sizes: Shape, ceil_mode: int) -> list[Size]:
        """How far the last window reaches past the padding. None starts in that."""
        reaches = []
        for size, span, step, a, b in zip(
            sizes, self.spans(), self.strides, self.before, self.after
        ):
            last = ctx.minimum(ceil_div(size + a + b - span, step), (size + a - 1) // step)
            reaches.append(ctx.simplify(last * step + span - (size + a + b)) if ceil_mode else 0)
        return reaches


def _sides(ctx: Context, totals: Shape, auto_pad: str) -> tuple[Shape, Shape]:
    if auto_pad not in ("SAME_UPPER", "SAME_LOWER", "VALID"):
        raise ValueError(f"auto_pad cannot be {auto_pad!r}")
    less = [ctx.simplify(total // 2) for total in totals]
    more = [ctx.simplify(total - half) for total, half in zip(totals, less)]
    return (less, more) if auto_pad == "SAME_UPPER" else (more, less)


def _image_sizes(x: Tensor) -> Shape:
    if rank_of(x) < 3:
        raise ValueError(
            f"it needs a batch, channels and pixels, but has {shape_text(shape_of(x))}"
        )
    return shape_of(x)[2:]


@converts("Conv")
def convolve(
    ctx: Context,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    group: int = 1,
    **options: Any,
) -> Tensor:
    window = Window.of(ctx, _image_sizes(x), _kernel(x, weight), **options)
    operator = convolution.conv2d if rank_of(x) == 4 else convolution.convolution
    padding = tuple(window.before) if window.is_even else (0,) * len(window.kernel)
    image = x if window.is_even else window.padded(ctx, x)
    return operator(image, weight, bias, window.strides, padding, window.dilations, group)


def _kernel(x: Tensor, weight: Tensor) -> Shape:
    if rank_of(weight) != rank_of(x):
        raise ValueError(f"its weight has {rank_of(weight)} dimensions, and its data {rank_of(x)}")
    windows.checked_rank(x, weight)
    return shape_of(weight)[2:]


@converts("ConvTranspose")
def conv_transpose(
    ctx: Context,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    group: int = 1,
    output_padding: Ints | None = None,
    output_shape: Ints | None = None,
    auto_pad: str = "NOTSET",
    **options: Any,
) -> Tensor:
    sizes = _image_sizes(x)
    window = Window.of(ctx, sizes, _kernel(x, weight), **options)
    extras = per_axis(output_padding or 0, len(sizes), "output_padding", 0)
    before, after = window.before, window.after
    if output_shape or auto_pad.startswith("SAME"):
        wanted = (output_shape or [n * s for n, s in zip(sizes, window.strides)])[-len(sizes) :]
        parts = zip(sizes, window.strides, window.spans(), extras, wanted, strict=True)
        totals = [ctx.simplify((n - 1) * s + span + extra - m) for n, s, span, extra, m in parts]
        cropped = [ctx.maximum(total, 0) for total in totals]
        before, _ = _sides(ctx, cropped, auto_pad if auto_pad == "SAME_UPPER" else "SAME_LOWER")
        after = [ctx.simplify(total - first) for total, first in zip(totals, before)]
    elif auto_pad == "VALID":
        before = after = [0] * len(sizes)
    # What is cropped less at the end than at the start is the same as more output padding.
    grown = [ctx.simplify(extra + a - b) for extra, a, b in zip(extras, before, after)]
    is_plain = all(isinstance(n, int) for n in (*before, *grown))
    padding = tuple(before) if is_plain else (0,) * len(sizes)
    more = tuple(max(n, 0) for n in grown) if is_plain else extras
    result = ctx.emit(
        convolution.conv_transpose(
            x, weight, bias, window.strides, padding, more, group, window.dilations
        )
    )
    crops = (
        ([0] * len(sizes), [min(n, 0) for n in grown])
        if is_plain
        else ([-n for n in before], [-n for n in after])
    )
    if all(ctx.same(n, 0) for side in crops for n in side):
        return result
    return windows.pad(ctx, result, [0, 0, *crops[0]], [0, 0, *crops[1]])


@converts("DeformConv")
def deform_conv(
    ctx: Context,
    x: Tensor,
    weight: Tensor,
    offset: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    group: int = 1,
    offset_group: int = 1,
    **options: Any,
) -> Tensor:
    """Both numbers of groups follow from the shapes."""
    window = Window.of(ctx, _image_sizes(x), _kernel(x, weight), **options)
    if rank_of(x) != 4:
        raise Refused("in other than two dimensions")
    padding = tuple(window.before) if window.is_even else 0
    image = x if window.is_even else window.padded(ctx, x)
    steps = window.strides, padding, window.dilations
    return convolution.deform_conv2d(image, offset, weight, bias, *steps, mask)


@converts("Col2Im", tensors=1)
def col2im(
    ctx: Context, x: Tensor, image_shape: Given, block_shape: Given, **options: Any
) -> Tensor:
    sizes = ctx.sizes(image_shape)
    window = Window.of(ctx, sizes, ctx.numbers(block_shape, "block_shape"), **options)
    if len(sizes) != 2:
        raise Refused("in other than two dimensions")
    whole = [ctx.simplify(a + n + b) for a, n, b in zip(window.before, sizes, window.after)]
    image = convolution.col2im(x, whole, window.kernel, window.dilations, 0, window.strides)
    before, after = ([0, 0, *(-n for n in side)] for side in (window.before, window.after))
    return windows.pad(ctx, ctx.emit(image), before, after)


@converts("MaxPool")
def max_pool(
    ctx: Context,
    x: Tensor,
    kernel_shape: Ints,
    ceil_mode: int = 0,
    storage_order: int = 0,
    **options: Any,
) -> tuple[Tensor, Tensor | None]:
    sizes = _image_sizes(x)
    window = Window.of(ctx, sizes, kernel_shape, **options)
    is_ceil = bool(ceil_mode) and options.get("auto_pad", "NOTSET") == "NOTSET"
    if not window.is_even:
        image = window.padded(ctx, x, lowest(ctx.dtype), window.overhang(ctx, sizes, is_ceil))
        pooled = pooling.max_pool(image, window.kernel, window.strides, 0, window.dilations)
        return ctx.emit_all(pooled)[0], None
    steps = window.strides, tuple(window.before), window.dilations
    peaks, places = ctx.emit_all(pooling.max_pool(x, window.kernel, *steps, is_ceil))
    if not any(ctx.wanted[1:]):
        return peaks, None
    apply = functools.partial(ctx.apply, dtype="int64")
    if storage_order:  # by columns
        turned: Operand = 0
        for size in reversed(sizes):
            turned = apply("add", apply("mul", turned, size), apply("remainder", places, size))
            places = apply("floor_divide", places, size)
        places = turned
    batch, channels = shape_of(x)[:2]
    planes = counting(ctx, ctx.product([batch, channels]))
    planes = ctx.reshape(planes, [batch, channels, *[1] * len(sizes)])
    return peaks, apply("add", places, apply("mul", planes, ctx.product(sizes)))


def _window_sums(ctx: Context, image: Tensor, window: Window) -> Tensor:
    """Of an image that has its padding."""
    if max(window.dilations) == 1:
        return ctx.emit(pooling.avg_pool(image, window.kernel, window.strides, divisor_override=1))
    for axis, span, step, gap, taps in zip(
        range(2, rank_of(image)), window.spans(), window.strides, window.dilations, window.kernel
    ):
        runs = ctx.emit(movement.sliding(image, axis=axis, size=span, step=step))
        spaced = slicing.narrow(ctx, runs, rank_of(runs) - 1, 0, taps, gap)
        image = reducing.reduce(ctx, spaced, "sum", -1, keepdims=False)
    return image


@converts("AveragePool")
def average_pool(
    ctx: Context,
    x: Tensor,
    kernel_shape: Ints,
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    **options: Any,
) -> Tensor:
    sizes = _image_sizes(x)
    window = Window.of(ctx, sizes, kernel_shape, **options)
    is_ceil = bool(ceil_mode) and options.get("auto_pad", "NOTSET") == "NOTSET"
    if window.is_even and max(window.dilations) == 1:
        steps = window.strides, tuple(window.before)
        return pooling.avg_pool(x, window.kernel, *steps, is_ceil, bool(count_include_pad))
    more = window.overhang(ctx, sizes, is_ceil)
    overhangs = not all(ctx.same(ctx.maximum(n, 0), 0) for n in more)
    if overhangs and count_include_pad and max(window.dilations) > 1:
        # The standard's own test and ONNX Runtime divide the last window by different counts.
        raise Refused("with dilations, count_include_pad and a window past the padding")
    counted = window.padded(ctx, ctx.full([1, 1, *sizes], 1), int(bool(count_include_pad)))
    counted = ctx.emit(windows.pad(ctx, counted, [0] * rank_of(x), [0, 0, *more]))
    totals = (
        _window_sums(ctx, image, window) for image in (window.padded(ctx, x, 0, more), counted)
    )
    return ctx.apply("div", *totals)


@converts("LpPool")
def norm_pool(
    ctx: Context, x: Tensor, kernel_shape: Ints, p: int = 2, ceil_mode: int = 0, **options: Any
) -> Tensor:
    window = Window.of(ctx, _image_sizes(x), kernel_shape, **options)
    is_ceil = bool(ceil_mode) and options.get("auto_pad", "NOTSET") == "NOTSET"
    terms = ctx.emit(powers.power(ctx, ctx.apply("abs", x), p))
    image = window.padded(ctx, terms, 0, window.overhang(ctx, _image_sizes(x), is_ceil))
    return powers.power(ctx, _window_sums(ctx, image, window), 1 / p)


converts("GlobalAveragePool")(
    lambda ctx, x: pooling.adaptive_avg_pool(x, [1] * len(_image_sizes(x)))
)
converts("GlobalMaxPool")(lambda ctx, x: _over_pixels(ctx, x, "max"))


@converts("GlobalLpPool")
def global_norm_pool(ctx: Context, x: Tensor, p: int = 2) -> Tensor:
    terms = ctx.emit(powers.power(ctx, ctx.apply("abs", x), p))
    return powers.power(ctx, _over_pixels(ctx, terms, "sum"), 1 / p)


def _over_pixels(ctx: Context, x: Tensor, function: str) -> Tensor:
    return reducing.reduce(ctx, x, function, range(2, 2 + len(_image_sizes(x))), keepdims=True)


@converts("MaxUnpool", tensors=2)
def max_unpool(
    ctx: Context,
    x: Tensor,
    places: Tensor,
    output_shape: Given | None = None,
    *,
    kernel_shape: Ints,
    **options: Any,
) -> Tensor:
    window = Window.of(ctx, _image_sizes(x), kernel_shape, **options)
    parts = zip(_image_sizes(x), window.strides, window.kernel, window.before, window.after)
    shape = [*shape_of(x)[:2], *(ctx.simplify((n - 1) * s + k - a - b) for n, s, k, a, b in parts)]
    shape = shape if output_shape is None else ctx.sizes(output_shape)
    zeros = ctx.full([ctx.product(shape)], 0)
    where = gathering.places_selected(ctx, zeros, 0, reshaping.flatten(ctx, places))
    values = ctx.reshape(x, where.shape)
    return ctx.reshape(gathering.scattered(ctx, zeros, values, where, None), shape)
