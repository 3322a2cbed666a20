"""Gradients of pooling, in any number of dimensions. `input_shape` is (N, C, ...)."""

from collections.abc import Callable

from tvm import te, tirx
from tvm.ir import Expr

from topi_ext.language.expressions import dtype_of, over
from topi_ext.language.sizes import Ints, Shape, as_index, ceil_div, ravel, shape_of, volume
from topi_ext.language.stage import Role, stage
from topi_ext.nn.pooling import pixels_counted
from topi_ext.nn.window import Window
from topi_ext.scalars.arithmetic import like
from topi_ext.tensor.movement import channels_last, in_layout


def max_pool_input(
    grad: te.Tensor,
    places: te.Tensor,
    input_shape: Shape,
    kernel_size: Ints,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    ceil_mode: bool,
    layout: str = "NCHW",
) -> te.Tensor:
    """`places` is `max_pool`'s second result."""
    slopes = channels_last(grad, layout)
    peaks = channels_last(places, layout)
    sizes = input_shape[2:]
    window = Window.of("max_pool", sizes, kernel_size, dilation, padding, stride, ceil_mode)

    def term(source: Shape, pixel: Shape) -> Expr:
        is_peak = peaks(*source).equal(ravel(pixel, sizes))
        return tirx.Select(is_peak, slopes(*source), like(0, slopes(*source)))

    return in_layout(_from_windows(window, input_shape, term), layout)


def avg_pool_input(
    grad: te.Tensor,
    input_shape: Shape,
    kernel_size: Ints,
    stride: Ints,
    padding: Ints,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor_override: int | None,
    layout: str = "NCHW",
) -> te.Tensor:
    slopes = channels_last(grad, layout)
    window = Window.of("avg_pool", input_shape[2:], kernel_size, 1, padding, stride, ceil_mode)

    def term(source: Shape, _: Shape) -> Expr:
        divisor = divisor_override or pixels_counted(window, source[1:-1], count_include_pad)
        return slopes(*source) / as_index(divisor).astype(dtype_of(grad))

    return in_layout(_from_windows(window, input_shape, term), layout)


def adaptive_avg_pool_input(grad: te.Tensor, input_shape: Shape, layout: str = "NCHW") -> te.Tensor:
    slopes = channels_last(grad, layout)
    batch, channels, *sizes = input_shape
    axes = list(zip(sizes, shape_of(slopes)[1:-1], strict=True))

    def share(n: Expr, *at: Expr) -> Expr:
        lengths = (ceil_div((i + 1) * s, m) - i * s // m for i, (s, m) in zip(at, axes))
        return slopes(n, *at) / as_index(volume(lengths)).astype(dtype_of(grad))

    shares = stage(slopes.shape, share, "shares", Role.TABLE)

    def element(n: Expr, *at: Expr) -> Expr:
        first = [i * m // s for i, (s, m) in zip(at, axes)]  # of the cells that hold the pixel
        k = [over(ceil_div((i + 1) * m, s) - cell) for i, cell, (s, m) in zip(at, first, axes)]
        return te.sum(shares(n, *(cell + i for cell, i in zip(first, k)), at[-1]), axis=k)

    return in_layout(stage([batch, *sizes, channels], element, "cells"), layout)


def _from_windows(
    window: Window, input_shape: Shape, term: Callable[[Shape, Shape], Expr]
) -> te.Tensor:
    """The sum of `term(a result's index, pixel)` over the windows that cover each pixel."""
    batch, channels, *sizes = input_shape

    def element(n: Expr, *at: Expr) -> Expr:
        return window.overlap_sum(lambda source, _: term([n, *source, at[-1]], at[:-1]), at[:-1])

    return stage([batch, *sizes, channels], element, "overlaps", requires=window.requires)
