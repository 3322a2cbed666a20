"""The two passes of a resize, along the rows and down the columns. Each rounds to 8 bits.

Between them an image is uint8 (images, rows, columns), where a column is one channel of a pixel.
It may have more rows and columns than it needs, so that they come in whole bands.
"""

from collections.abc import Callable

from tvm import te, tirx
from tvm.ir import Expr

from topi_ext.language.expressions import over
from topi_ext.language.sizes import Shape, Size, as_index, ceil_div, shape_of
from topi_ext.language.stage import Role, in_strips, stage
from topi_ext.nn.pixels.taps import Taps
from topi_ext.scalars.arithmetic import constant
from topi_ext.tensor.movement import reshape

_BAND = 32  # rows or columns that are mixed side by side, since they share each weight

Levels = Callable[[Expr, Expr, Expr], Expr]  # by image, row and column, from the taps' origins


def rows_first(levels: Levels, images: Size, channels: Size, down: Taps, across: Taps) -> Levels:
    return _down_columns(_along_rows(levels, images, down.span, channels, across), down)


def columns_first(levels: Levels, images: Size, channels: Size, down: Taps, across: Taps) -> Levels:
    columns = across.span * channels
    bands = ceil_div(columns, _BAND)

    def copy(n: Expr, row: Expr, band: Expr, lane: Expr) -> Expr:
        column = band * _BAND + lane
        near_end = levels(n, row, te.min(column, as_index(columns - 1)))
        return tirx.if_then_else(band < bands - 1, levels(n, row, column), near_end)

    banded = stage([images, down.span, bands, _BAND], copy, "banded", Role.TABLE)
    lowered = _down_columns(reshape(banded, [images, down.span, bands * _BAND]), down)
    return _along_rows(lowered, images, shape_of(lowered)[1], channels, across)


def _along_rows(levels: Levels, images: Size, rows: Size, channels: Size, taps: Taps) -> te.Tensor:
    """A band of rows is turned on its side, mixed, and turned back."""
    width = shape_of(taps.offsets)[0]
    bands = ceil_div(rows, _BAND)
    columns = ceil_div(width * channels, _BAND) * _BAND

    def fetch(n: Expr, band: Expr, lane: Expr, column: Expr) -> Expr:
        return levels(n, te.min(band * _BAND + lane, as_index(rows - 1)), column)

    def turn(n: Expr, band: Expr, column: Expr, lane: Expr) -> Expr:
        return fetched(n, band, lane, column)

    def total(n: Expr, band: Expr, column: Expr, lane: Expr) -> Expr:
        x = te.min(column // channels, as_index(width - 1))
        return _sum(taps, x, lambda at: turned(n, band, at * channels + column % channels, lane))

    def turn_back(n: Expr, band: Expr, lane: Expr, column: Expr) -> Expr:
        return mixed(n, band, column, lane)

    # Memory is read much faster a row at a time than a whole band side by side.
    fetched = stage([images, bands, _BAND, taps.span * channels], fetch, "fetched", Role.TABLE)
    turned = stage([images, bands, taps.span * channels, _BAND], turn, "turned", Role.TABLE)
    mixed = _rounded([images, bands, columns, _BAND], total, taps)
    upright = in_strips(stage([images, bands, _BAND, columns], turn_back, "upright"), 2)
    kept = stage(upright.shape, upright, "rows", Role.TABLE)
    return reshape(kept, [images, bands * _BAND, columns])


def _down_columns(image: te.Tensor, taps: Taps) -> te.Tensor:
    images, _, columns = shape_of(image)
    height = shape_of(taps.offsets)[0]

    def total(n: Expr, y: Expr, band: Expr, lane: Expr) -> Expr:
        return _sum(taps, y, lambda at: image(n, at, band * _BAND + lane))

    mixed = _rounded([images, height, columns // _BAND, _BAND], total, taps)
    return reshape(mixed, [images, height, columns])


def _sum(taps: Taps, i: Expr, level: Callable[[Expr], Expr]) -> Expr:
    k = over(shape_of(taps.weights)[1])
    return te.sum(level(taps.offsets(i) + k.var).astype("int32") * taps.weights(i, k.var), axis=k)


def _rounded(shape: Shape, total: Callable[..., Expr], taps: Taps) -> te.Tensor:
    totals = stage(shape, total, "mixed")
    zero, one, white = (constant(number, "int32") for number in (0, 1, 255))

    def level(*at: Expr) -> Expr:
        whole = (totals(*at) + (one << (taps.bits - one))) >> taps.bits
        return te.min(te.max(whole, zero), white).astype("uint8")

    return stage(shape, level, "levels", Role.TABLE)
