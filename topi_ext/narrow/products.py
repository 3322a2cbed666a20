"""Convolutions and linear layers of narrow operands, with totals of 32 bits.

Data has its channels last. A `matrix` of (inputs, outputs) is a linear layer's, and one of
(*kernel, inputs, outputs) a convolution's.
"""

from collections.abc import Sequence

from tvm import te
from tvm.ir import Expr

from topi_ext.language import stage as stages
from topi_ext.language.expressions import dtype_of
from topi_ext.language.sizes import Ints, shape_of
from topi_ext.language.stage import stage
from topi_ext.narrow.rounding import round_rows
from topi_ext.nn.window import Window
from topi_ext.tensor.matmul import product


def narrow_product(
    input: te.Tensor,
    matrix: te.Tensor,
    stride: Ints = 1,
    padding: Ints | str = 0,
    dilation: Ints = 1,
    groups: int = 1,
    fill: int = 0,
    has_small_pairs: bool = False,
    is_tf32: bool = False,
) -> te.Tensor:
    """The totals, as int32 or float32. The padding holds `fill`, which is the input's zero point.

    `has_small_pairs` promises that in each two inputs' weights for an output, neither the positive
    nor the negative ones add up to more than 128. Such a pair's sum fits 16 bits.
    `is_tf32` promises that the floats of both operands were rounded by `to_tf32`.
    """
    rows = _rows(input, matrix, stride, padding, dilation, fill)
    return _multiplied(rows, matrix, groups, has_small_pairs, is_tf32)


def int16_product(
    input: te.Tensor,
    matrix: te.Tensor,
    balance: te.Tensor,
    stride: Ints = 1,
    padding: Ints | str = 0,
    dilation: Ints = 1,
    in_strips: bool = False,
) -> te.Tensor:
    """Floats, times each channel's `balance`, times an int16 matrix, as float32.

    Each row is first rounded to int16 in a step of its own. No total overflows if each column's
    length, times `ROW_LENGTH`, fits 32 bits.
    """
    windows = _rows(input, matrix, stride, padding, dilation, fill=0)
    rows = stage(windows.shape, lambda *at: windows(*at) * balance(at[-1]), "balanced")
    row_axes = input.ndim - 1
    rounded, steps = round_rows(rows, row_axes)
    totals = _multiplied(rounded, matrix)
    result = stage(
        totals.shape, lambda *at: totals(*at).astype("float32") * steps(*at[:-1]), "scaled"
    )
    return stages.in_strips(result, row_axes) if in_strips else result


def _rows(
    input: te.Tensor,
    matrix: te.Tensor,
    stride: Ints,
    padding: Ints | str,
    dilation: Ints,
    fill: int,
) -> te.Tensor:
    """(*rows, *kernel, channels)."""
    *kernel, _, _ = shape_of(matrix)
    if not kernel:
        return input
    window = Window.of(
        f"conv{len(kernel)}d", shape_of(input)[1:-1], kernel, dilation, padding, stride
    )
    return window.windows(input, fill) if fill else window.windows_to_multiply(input)


def _multiplied(
    rows: te.Tensor,
    matrix: te.Tensor,
    groups: int = 1,
    has_small_pairs: bool = False,
    is_tf32: bool = False,
) -> te.Tensor:
    inputs = shape_of(matrix)[-2]

    def left(row: Sequence[Expr], k: Sequence[Expr], group: Expr) -> Expr:
        return rows(*row, *k[:-1], group * inputs + k[-1])

    return product(
        shape_of(rows)[: 1 - matrix.ndim],
        left,
        matrix,
        groups=groups,
        total_dtype="int32" if "int" in dtype_of(matrix) else "float32",
        has_small_pairs=has_small_pairs,
        is_tf32=is_tf32,
    )
