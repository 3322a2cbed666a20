"""3x3 convolution by Winograd's F(2,3) and F(4,3): 2.25 and 4 times fewer multiplications."""

from collections.abc import Callable, Sequence

from tvm import te
from tvm.ir import Expr

from topi_ext.movement import channels_last, in_layout, read_or, replaced
from topi_ext.product import add_bias, product
from topi_ext.scalar import constant
from topi_ext.sizes import Ints, ceil_div, shape_of
from topi_ext.stage import Role, dtype_of, stage, table_of
from topi_ext.window import Window

Transform = Callable[..., Sequence[Expr]]


def _input_4(a: Expr, b: Expr, c: Expr, d: Expr, e: Expr, f: Expr) -> Sequence[Expr]:
    even, odd = c * -4.0 + e, b * -4.0 + d
    return (
        a * 4.0 + (c * -5.0 + e),
        even + odd,
        even - odd,
        (d - b) * 2.0 + (e - c),
        (d - b) * -2.0 + (e - c),
        b * 4.0 + (d * -5.0 + f),
    )


def _weight_4(a: Expr, b: Expr, c: Expr) -> Sequence[Expr]:
    even, odd = a * (1 / 24) + c * (1 / 6), b * (1 / 12)
    return a * 0.25, (a + c + b) * (-1 / 6), (a + c - b) * (-1 / 6), even + odd, even - odd, c


def _output_4(a: Expr, b: Expr, c: Expr, d: Expr, e: Expr, f: Expr) -> Sequence[Expr]:
    return (
        a + (b + c) + (d + e),
        (d - e) * 2.0 + (b - c),
        (d + e) * 4.0 + (b + c),
        (d - e) * 8.0 + (b - c) + f,
    )


# By the side of an output tile.
_INPUT: dict[int, Transform] = {2: lambda a, b, c, d: (a - c, b + c, c - b, b - d), 4: _input_4}
_WEIGHT: dict[int, Transform] = {
    2: lambda a, b, c: (a, (a + c + b) * 0.5, (a + c - b) * 0.5, c),
    4: _weight_4,
}
_OUTPUT: dict[int, Transform] = {2: lambda a, b, c, d: (a + b + c, b - c - d), 4: _output_4}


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
        matrix = _along(table_of(matrix), axis, _WEIGHT[tile], tile + 2)
    return matrix


def conv2d(
    input: te.Tensor, matrix: te.Tensor, bias: te.Tensor | None, padding: Ints | str, layout: str
) -> te.Tensor:
    """`topi_ext.conv2d` with a 3x3 kernel and the default options, from `transform_weight`."""
    image = channels_last(input, layout)
    window = Window.of("conv2d", shape_of(image)[1:-1], 3, 1, padding, 1)
    (batch, *_), (side, _, channels, outputs) = shape_of(image), shape_of(matrix)
    (top, left), tile = (slide.before for slide in window.slides), side - 2
    tiles = [batch, *(ceil_div(count, tile) for count in window.counts)]

    def patch(i: Expr, j: Expr, n: Expr, y: Expr, x: Expr, c: Expr) -> Expr:
        at = (n, y * tile + i - top, x * tile + j - left, c)
        return read_or(image, at, constant(0, dtype_of(image)), axes=(1, 2))

    patches = stage([side, side, *tiles, channels], patch, "patches")
    spread = _both_ways(patches, _INPUT[tile], side)
    total = product(tiles, lambda row, k, _: spread(*row, *k), matrix, batch_axes=2)
    squares = _both_ways(total, _OUTPUT[tile], tile)
    result = stage(
        [batch, *window.counts, outputs],
        lambda n, y, x, o: squares(y % tile, x % tile, n, y // tile, x // tile, o),
        "winograd",
        Role.WINOGRAD,
        requires=window.requires,
    )
    return in_layout(add_bias(result, bias, "conv2d"), layout)
