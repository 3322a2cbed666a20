"""Convolution by Winograd's F(tile, taps), with up to 6 times fewer products."""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial

import numpy as np
from tvm import te
from tvm.ir import Expr

from topi_ext.language.expressions import dtype_of, over
from topi_ext.language.sizes import ceil_div, ravel, shape_of, unravel
from topi_ext.language.stage import Role, stage, table_of
from topi_ext.nn.tiling import Tiling
from topi_ext.nn.window import Window
from topi_ext.scalars.arithmetic import constant
from topi_ext.tensor.matmul import product
from topi_ext.tensor.movement import read_or, replaced

Transform = Callable[..., Sequence[Expr]]


# By the side of a patch: the points, besides 0, infinity and their negatives. Those of
# F(4,3) round a quarter as much as the usual 1 and 2.
_POINTS = {4: (1.0,), 6: (0.625, 1.5), 8: (0.5, 1.0, 2.0)}
SIDES = tuple(_POINTS)
_ROUNDED_ZERO = 1e-9


def _input(points: Sequence[float], *line: Expr) -> Sequence[Expr]:
    def weighted(roots: Sequence[float], first: int) -> Expr:
        """The polynomial in x^2 with these roots, with every other element for its powers."""
        return _weighted(np.atleast_1d(np.poly(np.square(roots)))[::-1], line[first::2])

    middle = []
    for point in points:
        odd, even = (weighted([p for p in points if p != point], first) for first in (1, 2))
        middle += [_weighted([sign * point, 1], [odd, even]) for sign in (1, -1)]
    return [weighted(points, 0), *middle, weighted(points, 1)]


def _weight(points: Sequence[float], *taps: Expr) -> Sequence[Expr]:
    def at(point: float) -> Expr:
        return _weighted([point**power / _scale(points, point) for power in powers], taps)

    powers = range(len(taps))
    return [*map(at, _finite(points)), taps[-1]]


def _inverse(side: int, taps: int) -> np.ndarray:
    """(taps, side): it undoes `_weight` from as few points as will do, the largest first."""
    forward = weight_transform(side - taps + 1, taps)
    inverse = np.zeros((taps, side))
    inverse[0, 0] = 1 / forward[0, 0]
    inverse[-1, -1] = 1
    used = slice(-1 - 2 * ceil_div(taps - 2, 2), -1)
    without_ends = np.eye(side)[used] - forward[used] @ inverse
    inverse[1:-1] = np.linalg.pinv(forward[used, 1:-1]) @ without_ends
    return np.where(np.abs(inverse) < _ROUNDED_ZERO, 0, inverse)


def _finite(points: Sequence[float]) -> list[float]:
    return [0.0, *(sign * point for point in points for sign in (1, -1))]


def _scale(points: Sequence[float], point: float) -> float:
    return math.prod(point - other for other in _finite(points) if other != point)


def _output(points: Sequence[float], tile: int, *line: Expr) -> Sequence[Expr]:
    pairs = list(zip(line[1:-1:2], line[2:-1:2], strict=True))
    by_parity = [a + b for a, b in pairs], [a - b for a, b in pairs]
    first, *middle, last = (
        _weighted([point**i for point in points], by_parity[i % 2]) for i in range(tile)
    )
    return [first + line[0], *middle, last + line[-1]]


def _weighted(factors: Iterable[float], values: Sequence[Expr]) -> Expr:
    """A sum that starts from a term with the factor 1, so that each other is one multiply-add."""
    pairs = sorted(zip(map(float, factors), values), key=lambda pair: pair[0] != 1)
    terms = (value if factor == 1 else value * factor for factor, value in pairs if factor)
    return functools.reduce(lambda total, term: term + total, terms)


def _along(data: te.Tensor, axis: int, transform: Transform, size: int) -> te.Tensor:
    """`transform` of each line along `axis`. Once that axis is unrolled, one short sum remains."""
    shape = shape_of(data)

    def element(*at: Expr) -> Expr:
        *sums, result = transform(*(data(*replaced(at, axis, k)) for k in range(shape[axis])))
        for row, total in enumerate(sums):
            result = te.if_then_else(at[axis].equal(row), total, result)
        return result

    return stage(replaced(shape, axis, size), element, "transform")


def _both_ways(data: te.Tensor, transform: Transform, size: int) -> te.Tensor:
    return _along(_along(data, 0, transform, size), 1, transform, size)


def transform_weight(matrix: te.Tensor, tile: int) -> te.Tensor:
    """(taps, taps, C, O) -> (side, side, C, O)."""
    side = tile + shape_of(matrix)[0] - 1
    for axis in (0, 1):  # inlined, the steps would take seconds to compile
        matrix = _along(table_of(matrix), axis, partial(_weight, _POINTS[side]), side)
    return matrix


def with_gains(transformed: te.Tensor, matrix: te.Tensor, groups: int) -> te.Tensor:
    """`transformed`, with a row or so more of inputs, in which the gains lie end to end.

    An input channel's gain is the sum of its weights' squares, by which the guard weighs it.
    """
    side, _, inputs, outputs = shape_of(transformed)
    columns = outputs // groups
    channels = inputs * groups

    def gain(c: Expr) -> Expr:
        i, j, o = map(over, [*shape_of(matrix)[:2], columns])
        weight = matrix(i, j, c % inputs, c // inputs * columns + o)
        return te.sum(weight * weight, axis=[i, j, o])

    gains = stage([channels], gain, "gains")

    def element(i: Expr, j: Expr, k: Expr, o: Expr) -> Expr:
        channel = ravel([k - inputs, i, j, o], [1, side, side, outputs])
        extra = read_or(gains, [channel], constant(0, dtype_of(gains)), axes=[0])
        return te.if_then_else(k < inputs, transformed(i, j, k, o), extra)

    rows = inputs + ceil_div(channels, side * side * outputs)
    return stage([side, side, rows, outputs], element, "with_gains")


def gain_of(matrix: te.Tensor, inputs: int, channel: Expr) -> Expr:
    """Out of what `with_gains` gave, for a convolution of that many inputs in a group."""
    side, _, rows, outputs = shape_of(matrix)
    row, i, j, o = unravel(channel, [rows - inputs, side, side, outputs])
    return matrix(i, j, inputs + row, o)


def restore_weight(matrix: te.Tensor, taps: int) -> te.Tensor:
    """The inverse of `transform_weight`, to the rounding of each filter's largest tap."""
    inverse = _inverse(shape_of(matrix)[0], taps)
    return _both_ways(matrix, lambda *line: [_weighted(row, line) for row in inverse], taps)


def weight_transform(tile: int, taps: int = 3) -> np.ndarray:
    """What `transform_weight` does along one axis, as a matrix of (side, taps)."""
    return np.stack(_weight(_POINTS[tile + taps - 1], *np.eye(taps)))


def convolve(image: te.Tensor, matrix: te.Tensor, window: Window) -> te.Tensor:
    """A channels-last image's windows, times the folded weights that `transform_weight` took."""
    side, _, inputs, _ = shape_of(matrix)
    tiling = Tiling.with_side(window, side)
    spread = transform_input(image, tiling)
    *tiles, channels = shape_of(spread)[2:]

    def factor(row: Sequence[Expr], k: Sequence[Expr], group: Expr) -> Expr:
        return spread(*row, group * inputs + k[0])

    totals = product(tiles, factor, matrix, batch_axes=2, groups=channels // inputs)
    return transform_output(totals, tiling)


def transform_input(image: te.Tensor, tiling: Tiling) -> te.Tensor:
    """(N, ..., C) -> (side, side, *images, tiles down, tiles across, folded channels)."""
    side, tile = tiling.side, tiling.tile
    if side not in _POINTS or tile < 2:
        raise ValueError(f"winograd: no tile has a side of {tile} for {tiling.taps} taps")
    folded = tiling.folded(image)
    *images, _, _, channels = shape_of(folded)

    def patch(i: Expr, j: Expr, *at: Expr) -> Expr:
        *which, y, x, c = at
        return folded(*which, y * tile + i, x * tile + j, c)

    patches = stage([side, side, *images, *tiling.counts, channels], patch, "patches")
    return _both_ways(patches, partial(_input, _POINTS[side]), side)


def transform_output(totals: te.Tensor, tiling: Tiling) -> te.Tensor:
    """From planes of tiles, as `transform_input` has them, to an image."""
    side, _, batch, *_, outputs = shape_of(totals)
    tile, window = tiling.tile, tiling.window
    squares = _both_ways(totals, partial(_output, _POINTS[side], tile), tile)

    def element(*at: Expr) -> Expr:
        which, y, x = tiling.folded_index(at[:-1])
        return squares(y % tile, x % tile, *which, y // tile, x // tile, at[-1])

    return stage(
        [batch, *window.counts, outputs],
        element,
        "winograd",
        Role.WINOGRAD,
        requires=window.requires,
        window=[[s.kernel, s.dilation, s.before, s.stride] for s in window.slides],
    )
