"""A camera's uint8 (height, width, 3) frame on its way to a model, as Pillow would take it."""

import functools
import operator
from collections.abc import Callable, Sequence

from tvm import te, tirx
from tvm.ir import Expr

from topi_ext.language.expressions import over
from topi_ext.language.requirements import check_rank, require
from topi_ext.language.sizes import Shape, Size, as_index, greatest, least, shape_of
from topi_ext.language.stage import Role, requiring, stage
from topi_ext.nn.pixels import passes, taps
from topi_ext.nn.pixels.taps import Axis, real
from topi_ext.scalars.arithmetic import constant
from topi_ext.tensor.movement import reshape

GREY_BITS = 16  # after the point, in the weights of the colours


def resize_frame(
    frame: te.Tensor,
    sizes: Shape,
    corner: Shape,
    crop: Shape,
    mode: str,
    grey: Sequence[int] | None = None,
    columns_first: Size = 0,
) -> te.Tensor:
    """Of `frame` resized to `sizes`, the `crop` from `corner`, which is black beyond the edges.

    `mode` is "nearest" or one of `taps.REACHES`. With `grey`, a weight for each colour, the
    colours are first mixed into one channel. `columns_first` orders the passes, if it is positive.
    Only what the crop needs is read.
    """
    check_rank(frame, 3, "resize: the frame")
    height, width, colours = shape_of(frame)
    requires = [r for n in (height, width, *sizes) for r in require(n > 0, "the frame is empty")]
    vertical, horizontal = axes = list(map(Axis.cropped, (height, width), sizes, corner, crop))
    channels = 1 if grey else colours

    def level(y: Expr, x: Expr, channel: Expr) -> Expr:
        return _grey(lambda colour: frame(y, x, colour), grey) if grey else frame(y, x, channel)

    if mode == "nearest":
        return requiring(_picked(level, vertical, horizontal, channels), requires)
    bits = constant(taps.PILLOWS_BITS, "int32")
    down, across = (taps.in_fixed_point(taps.antialiased(axis, mode), bits) for axis in axes)
    if grey:
        window = stage(
            [down.span, across.span],
            lambda y, x: level(down.origin + y, across.origin + x, as_index(0)),
            "grey",
            Role.TABLE,
        )
    else:
        rows = reshape(frame, [height, width * colours])
        window = stage(
            [down.span, across.span * colours],
            lambda y, at: rows(down.origin + y, across.origin * colours + at),
            "window",
        )
    columns_first = least(greatest(columns_first, 0), 1)
    # The order that is not taken works on no image.
    usual = passes.rows_first(lambda _, *at: window(*at), 1 - columns_first, channels, down, across)
    other = passes.columns_first(lambda _, *at: window(*at), columns_first, channels, down, across)

    def element(y: Expr, column: Expr) -> Expr:
        at = as_index(0), y, column
        return tirx.if_then_else(as_index(columns_first) > 0, other(*at), usual(*at))

    result = stage([crop[0], crop[1] * channels], element, "frame", requires=requires)
    return reshape(result, [*crop, channels])


def look_up_levels(pixels: te.Tensor, table: te.Tensor, reverses: bool = False) -> te.Tensor:
    """`table[channel, level]` for uint8 `pixels`, whose last axis, the channels, it `reverses`."""
    last = shape_of(pixels)[-1] - 1

    def element(*at: Expr) -> Expr:
        *place, channel = at
        return table(channel, as_index(pixels(*place, last - channel if reverses else channel)))

    return stage(pixels.shape, element, "looked_up")


def _grey(colour: Callable[[int], Expr], weights: Sequence[int]) -> Expr:
    terms = (colour(c).astype("int32") * weight for c, weight in enumerate(weights))
    total = functools.reduce(operator.add, terms) + (1 << GREY_BITS - 1)
    return (total >> GREY_BITS).astype("uint8")


def _picked(level: Callable[..., Expr], down: Axis, across: Axis, channels: int) -> te.Tensor:
    rows, columns = map(_nearest, (down, across))

    def element(y: Expr, x: Expr, channel: Expr) -> Expr:
        is_inside = tirx.all(down.has(y), across.has(x))
        return tirx.Select(is_inside, level(rows(y), columns(x), channel), constant(0, "uint8"))

    return stage([down.count, across.count, channels], element, "picked")


def _nearest(axis: Axis) -> Callable[[Expr], Expr]:
    """Pillow adds step to step, so its rounding decides a centre that lies between two pixels."""

    def place(i: Expr) -> Expr:
        return te.max(te.min(i + axis.start, as_index(axis.new - 1)), as_index(0))

    def exact(i: Expr) -> tuple[Expr, Expr]:
        above, below = (2 * place(i) + 1) * axis.old, as_index(2 * axis.new)
        return above // below, (above % below).equal(0)

    def walked(i: Expr) -> Expr:
        k = over(tirx.Select(exact(i)[1], place(i) + 1, as_index(1)))
        return te.sum(tirx.Select(k.var > 0, axis.step, axis.step * real(0.5)), axis=k)

    def pixel(i: Expr) -> Expr:
        index, is_tie = exact(i)
        return te.min(tirx.Select(is_tie, as_index(centres(i)), index), as_index(axis.old - 1))

    centres = stage([axis.count], walked, "centres")
    return stage([axis.count], pixel, "nearest", Role.TABLE)
