"""3x3 convolution by Winograd's F(2,3), F(4,3) and F(6,3), with 2 to 5 times fewer products."""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial

import numpy as np
from tvm import te
from tvm.ir import Expr

from topi_ext.language.expressions import dtype_of, over
from topi_ext.language.sizes import ceil_div, least, ravel, same, shape_of, unravel
from topi_ext.language.stage import Role, stage, table_of
from topi_ext.nn.window import Slide, Window
from topi_ext.scalars.arithmetic import constant
from topi_ext.tensor.matmul import product
from topi_ext.tensor.movement import read_or, replaced

Transform = Callable[..., Sequence[Expr]]


# By the side of an output tile: the points, besides 0, infinity and their negatives. Those of
# F(4,3) round a quarter as much as the usual 1 and 2.
_POINTS = {2: (1.0,), 4: (0.625, 1.5), 6: (0.5, 1.0, 2.0)}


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
        return _weighted([point**power / _scale(points, point) for power in range(3)], taps)

    return [*map(at, _finite(points)), taps[2]]


def _taps(points: Sequence[float], *line: Expr) -> Sequence[Expr]:
    """The inverse of `_weight`."""
    point = max(points)
    place = _finite(points).index(point)
    middle = (line[place] - line[place + 1]) * (_scale(points, point) / (2 * point))
    return [line[0] * _scale(points, 0), middle, line[-1]]


def _finite(points: Sequence[float]) -> list[float]:
    return [0.0, *(sign * point for point in points for sign in (1, -1))]


def _scale(points: Sequence[float], point: float) -> float:
    return math.prod(point - other for other in _finite(points) if other != point)


def _output(points: Sequence[float], *line: Expr) -> Sequence[Expr]:
    pairs = list(zip(line[1:-1:2], line[2:-1:2], strict=True))
    by_parity = [a + b for a, b in pairs], [a - b for a, b in pairs]
    first, *middle, last = (
        _weighted([point**i for point in points], by_parity[i % 2]) for i in range(len(line) - 2)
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
    """(3, 3, C, O) -> (tile + 2, tile + 2, C, O)."""
    for axis in (0, 1):  # inlined, the steps would take seconds to compile
        matrix = _along(table_of(matrix), axis, partial(_weight, _POINTS[tile]), tile + 2)
    return matrix


def with_gains(transformed: te.Tensor, matrix: te.Tensor, groups: int) -> te.Tensor:
    """`transformed`, with a row or so more of inputs, in which the gains lie end to end.

    An input channel's gain is the sum of its weights' squares, by which the guard weighs it.
    """
    side, _, inputs, outputs = shape_of(transformed)
    columns = outputs // groups
    channels = inputs * groups

    def gain(c: Expr) -> Expr:
        i, j, o = over(3), over(3), over(columns)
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


def restore_weight(matrix: te.Tensor) -> te.Tensor:
    """The inverse of `transform_weight`, to the rounding of each filter's largest tap."""
    return _both_ways(matrix, partial(_taps, _POINTS[shape_of(matrix)[0] - 2]), 3)


def weight_transform(tile: int) -> np.ndarray:
    """What `transform_weight` does along one axis, as a matrix of (tile + 2, 3)."""
    return np.stack(_weight(_POINTS[tile], *np.eye(3)))


def convolve(image: te.Tensor, matrix: te.Tensor, window: Window) -> te.Tensor:
    """A channels-last image's 3x3 windows, times the weights that `transform_weight` took."""
    side, _, inputs, _ = shape_of(matrix)
    spread = transform_input(image, side - 2, window)
    *tiles, channels = shape_of(spread)[2:]

    def factor(row: Sequence[Expr], k: Sequence[Expr], group: Expr) -> Expr:
        return spread(*row, group * inputs + k[0])

    totals = product(tiles, factor, matrix, batch_axes=2, groups=channels // inputs)
    return transform_output(totals, window)


def transform_input(image: te.Tensor, tile: int, window: Window) -> te.Tensor:
    """(N, H, W, C) -> (tile + 2, tile + 2, N, tiles down, tiles across, C)."""
    if tile not in _POINTS:
        raise ValueError(f"winograd: no tile has a side of {tile}")
    batch, *_, channels = shape_of(image)
    side = tile + 2
    tiles = [batch, *(ceil_div(count, tile) for count in window.counts)]

    def patch(i: Expr, j: Expr, n: Expr, y: Expr, x: Expr, c: Expr) -> Expr:
        at = map(_in_image, window.slides, (y * tile + i, x * tile + j))
        return read_or(image, (n, *at, c), constant(0, dtype_of(image)), axes=(1, 2))

    patches = stage([side, side, *tiles, channels], patch, "patches")
    return _both_ways(patches, partial(_input, _POINTS[tile]), side)


def transform_output(totals: te.Tensor, window: Window) -> te.Tensor:
    """From planes of tiles, as `transform_input` has them, to an image."""
    side, _, batch, *_, outputs = shape_of(totals)
    tile = side - 2
    squares = _both_ways(totals, partial(_output, _POINTS[tile]), tile)
    return stage(
        [batch, *window.counts, outputs],
        lambda n, y, x, o: squares(y % tile, x % tile, n, y // tile, x // tile, o),
        "winograd",
        Role.WINOGRAD,
        requires=window.requires,
        padding=[slide.before for slide in window.slides],
    )


def _in_image(slide: Slide, position: Expr) -> Expr:
    """Past an edge with no padding, the last pixel repeats, so that a flat patch stays flat."""
    index: Expr = position - slide.before
    return least(index, slide.size - 1) if same(slide.after, 0) else index
