"""Reading an image between its pixels, where data says: `grid_sample`."""

import functools
import math
import operator
from collections.abc import Sequence

from tvm import te, tirx
from tvm.ir import Expr

from topi_ext.language.expressions import dtype_of, let, over
from topi_ext.language.requirements import check_same_dtype, require, require_equal
from topi_ext.language.sizes import Size, as_index, greatest, shape_of, shape_text
from topi_ext.language.stage import Role, stage
from topi_ext.language.widening import widening
from topi_ext.nn.resizing import cubic_weight
from topi_ext.scalars.arithmetic import constant, like, rounded
from topi_ext.tensor.movement import channels_last, contiguous, in_layout

_TAPS = {"nearest": 1, "bilinear": 2, "bicubic": 4}


@widening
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
    image = contiguous(channels_last(input, layout))
    taps = _TAPS[mode]
    batch, *sizes, channels = shape_of(image)
    places = shape_of(grid)[:-1]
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
                return pixel_or_none(tirx.nearbyint(x), sizes[axis])
            whole = tirx.floor(x) + (at[-1] - (taps // 2 - 1)).astype(dtype_of(x))
            return pixel_or_none(confined(whole) if mode == "bicubic" else whole, sizes[axis])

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
        return te.sum(share * value_or_zero(image, at[0], pixel, at[-1]), axis=k)

    return in_layout(stage([*places, channels], element, "samples", requires=requires), layout)


def pixel_or_none(whole: Expr, size: Size) -> Expr:
    """A whole number as an index, or -1 if it is outside the image or a NaN."""
    is_inside = te.all(whole >= like(0, whole), whole < constant(size, dtype_of(whole)))
    return tirx.Select(is_inside, whole, like(-1, whole)).astype("int64")


def value_or_zero(image: te.Tensor, n: Expr, pixel: Sequence[Expr], channel: Expr) -> Expr:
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
