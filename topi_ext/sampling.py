"""Reading an image between its pixels, where data says: `grid_sample`, deformable convolution."""

import functools
import math
import operator
from collections.abc import Sequence

from tvm import te, tirx
from tvm.ir import Expr

from topi_ext.convolution import check_groups, weight_axes, weight_shape
from topi_ext.movement import channels_last, contiguous, in_layout, view
from topi_ext.product import add_bias, product
from topi_ext.resizing import cubic_weight
from topi_ext.scalar import constant, like, rounded
from topi_ext.sizes import Ints, Size, as_index, greatest, shape_of, shape_text, static, volume
from topi_ext.stage import (
    Requirement,
    Role,
    check_floats,
    check_rank,
    check_same_dtype,
    dtype_of,
    in_strips,
    let,
    over,
    require,
    require_equal,
    stage,
)
from topi_ext.window import Window

_TAPS = {"nearest": 1, "bilinear": 2, "bicubic": 4}


def grid_sample(
    input: te.Tensor,
    grid: te.Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool = False,
    layout: str = "NCHW",
) -> te.Tensor:
    """As `F.grid_sample`, in two or three dimensions."""
    check_same_dtype("grid_sample", input=input, grid=grid)
    image, taps = contiguous(channels_last(input, layout)), _TAPS[mode]
    (batch, *sizes, channels), places = shape_of(image), shape_of(grid)[:-1]
    message = f"grid_sample: a grid of {shape_text(grid.shape)} does not fit the input"
    requires = require_equal(places[0], batch, message)
    requires += [r for size in sizes for r in require(size > 0, "grid_sample: the input is empty")]

    def tables(axis: int) -> tuple[te.Tensor, te.Tensor]:
        def confined(x: Expr) -> Expr:
            return _confined(x, sizes[axis], padding_mode, align_corners, len(sizes) == 3)

        def position(*at: Expr) -> Expr:
            x = _in_pixels(grid(*at, len(sizes) - 1 - axis), sizes[axis], align_corners)
            return x if mode == "bicubic" else confined(x)

        positions = stage(places, position, "positions", Role.TABLE)

        def pixel(*at: Expr) -> Expr:
            x = positions(*at[:-1])
            if mode == "nearest":
                return _pixel_or_none(tirx.nearbyint(x), sizes[axis])
            whole = tirx.floor(x) + (at[-1] - (taps // 2 - 1)).astype(dtype_of(x))
            return _pixel_or_none(confined(whole) if mode == "bicubic" else whole, sizes[axis])

        def weight(*at: Expr) -> Expr:
            x = positions(*at[:-1])
            past = x - tirx.floor(x)
            if mode == "bicubic":
                return cubic_weight(tirx.abs((at[-1] - 1).astype(dtype_of(x)) - past))
            return like(1, x) if taps == 1 else tirx.Select(at[-1] > 0, past, like(1, x) - past)

        pixels, weights = (stage([*places, taps], f, "taps", Role.TABLE) for f in (pixel, weight))
        return pixels, weights

    pixels, weights = zip(*map(tables, range(len(sizes))))

    def element(*at: Expr) -> Expr:
        k = [over(taps) for _ in sizes]
        pixel, shares = ([t(*at[:-1], i) for t, i in zip(side, k)] for side in (pixels, weights))
        share = functools.reduce(operator.mul, shares)
        return te.sum(share * _value_or_zero(image, at[0], pixel, at[-1]), axis=k)

    return in_layout(stage([*places, channels], element, "samples", requires=requires), layout)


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
    check_rank(input, 4, "deform_conv2d: the input")
    check_floats(input, "deform_conv2d: the input")
    outputs, inputs, *kernel = weight_shape("deform_conv2d", input, weight, bias)
    image = contiguous(channels_last(input, layout))
    batch, *sizes, channels = shape_of(image)
    groups = max(static(channels, "deform_conv2d: the channel count") // max(inputs, 1), 1)
    check_groups("deform_conv2d", channels, inputs, outputs, groups)
    window = Window.of("deform_conv2d", sizes, kernel, dilation, padding, stride)
    columns = deformed_windows(image, window, offset, mask, layout)
    members = shape_of(columns)[-1]

    def sample(pixel: Sequence[Expr], k: Sequence[Expr], group: Expr) -> Expr:
        channel = group * inputs + k[-1]
        return columns(*pixel, *k[:-1], channel // members, channel % members)

    matrix = view(weight, weight_axes(4))
    total = product([batch, *window.counts], sample, matrix, groups=groups)
    return in_layout(add_bias(in_strips(total, 3), bias, "deform_conv2d"), layout)


def deformed_windows(
    image: te.Tensor, window: Window, offset: te.Tensor, mask: te.Tensor | None, layout: str
) -> te.Tensor:
    """The im2col matrix with each tap moved: (N, *windows, *kernel, offset groups, channels)."""
    check_rank(offset, 4, "deform_conv2d: the offsets")
    check_same_dtype("deform_conv2d", input=image, offset=offset, mask=mask)
    (batch, *sizes, channels), taps = shape_of(image), volume(window.kernel)
    moves, gains = (
        channels_last(offset, layout),
        None if mask is None else channels_last(mask, layout),
    )
    groups = static(shape_of(moves)[-1], "deform_conv2d: the offsets' channels") // (2 * taps)
    if not groups or channels % groups:
        raise ValueError(
            f"deform_conv2d: {shape_of(moves)[-1]} offset channels must be 2 for each of {taps} "
            f"taps, times a number of groups that divides the input's {channels} channels"
        )
    requires = window.requires + _fits(moves, "offsets", [batch, *window.counts, 2 * groups * taps])
    if gains is not None:
        requires += _fits(gains, "mask", [batch, *window.counts, groups * taps])
    shape = [batch, *window.counts, *window.kernel, groups]

    def tap_of(at: Sequence[Expr]) -> Expr:
        return at[5] * taps + at[3] * window.kernel[1] + at[4]

    def position(axis: int, *at: Expr) -> Expr:
        slide = window.slides[axis]
        start = slide.padded_position(at[1 + axis], at[3 + axis]) - slide.before
        x = start.astype(dtype_of(image)) + moves(*at[:3], 2 * tap_of(at) + axis)
        return tirx.Select(tirx.abs(x) > like(2**30, x), like(-2, x), x)

    down, across = (stage(shape, functools.partial(position, a), "at", Role.TABLE) for a in (0, 1))

    def element(*at: Expr) -> Expr:
        def neighbours(x: Expr, size: Size) -> list[tuple[Expr, Expr]]:
            whole, one = tirx.floor(x), like(1, x)
            before, after = (_pixel_or_none(i, size) for i in (whole, whole + one))
            return [(before, one - (x - whole)), (after, x - whole)]

        terms = [
            y_share * x_share * _value_or_zero(image, at[0], [y, x], at[5] * members + at[6])
            for y, y_share in neighbours(down(*at[:6]), sizes[0])
            for x, x_share in neighbours(across(*at[:6]), sizes[1])
        ]
        value = functools.reduce(operator.add, terms)
        return value if gains is None else value * gains(*at[:3], tap_of(at))

    members = channels // groups
    return stage([*shape, members], element, "columns", Role.TABLE, requires=requires)


def _fits(tensor: te.Tensor, name: str, shape: Sequence[Size]) -> list[Requirement]:
    check_rank(tensor, len(shape), f"deform_conv2d: the {name}")
    message = (
        f"deform_conv2d: with channels last, the {name} must be {shape_text(shape)}, "
        f"not {shape_text(tensor.shape)}"
    )
    return [r for a, b in zip(tensor.shape, shape) for r in require_equal(a, b, message)]


def _pixel_or_none(whole: Expr, size: Size) -> Expr:
    """A whole number as an index, or -1 if it is outside the image or a NaN."""
    is_inside = te.all(whole >= like(0, whole), whole < constant(size, dtype_of(whole)))
    return tirx.Select(is_inside, whole, like(-1, whole)).astype("int64")


def _value_or_zero(image: te.Tensor, n: Expr, pixel: Sequence[Expr], channel: Expr) -> Expr:
    def read(*at: Expr) -> Expr:
        value = image(n, *at, channel)
        return te.if_then_else(te.all(*(i >= 0 for i in at)), value, like(0, value))

    return let(pixel, read)


def _in_pixels(x: Expr, size: Size, align_corners: bool) -> Expr:
    half = constant(size - 1 if align_corners else size, dtype_of(x)) * like(0.5, x)
    scaled = tirx.Mul(x + like(1, x), half)
    return scaled if align_corners else scaled - like(0.5, x)


def _confined(x: Expr, size: Size, padding_mode: str, align_corners: bool, is_volume: bool) -> Expr:
    """A position moved onto the image. A NaN goes to its first pixel, or to a volume's last."""
    if padding_mode == "zeros":  # of a volume, PyTorch gives 0 at a position that is not finite
        return tirx.Select(tirx.abs(x) < like(2**30, x), x, like(-2, x)) if is_volume else x
    real = dtype_of(x)
    if padding_mode == "reflection":
        low = like(0 if align_corners else -0.5, x)
        period = constant(greatest(2 * (as_index(size) - int(align_corners)), 1), real)
        distance = tirx.abs(x - low)
        if is_volume:  # an infinity ends up where a NaN does
            distance = tirx.Select(distance < like(math.inf, x), distance, like(math.nan, x))
        rest = distance - rounded(tirx.floor(distance / period) * period)
        x = let([rest], lambda rest: tirx.Select(rest < period - rest, rest, period - rest)) + low
    last = constant(size - 1, real)
    if is_volume:
        return let([x], lambda x: tirx.Select(x < last, te.max(x, like(0, x)), last))
    return let([x], lambda x: tirx.Select(x > like(0, x), te.min(x, last), like(0, x)))
