"""Winograd's convolution, with its transforms in float32 and its products in int16."""

from tvm import te
from tvm.ir import Expr

from topi_ext.language.sizes import Ints, shape_of
from topi_ext.language.stage import stage
from topi_ext.narrow.rounding import round_rows
from topi_ext.nn import winograd
from topi_ext.nn.tiling import Tiling
from topi_ext.nn.window import Window
from topi_ext.tensor.matmul import product


def integer_winograd(
    input: te.Tensor,
    matrix: te.Tensor,
    balance: te.Tensor,
    column_steps: te.Tensor,
    padding: Ints | str = 0,
) -> te.Tensor:
    """A 3x3 convolution of a channels-last image, as `int16_product` would take each plane.

    The transformed weights are matrix[i, j, c, o] * balance[c] * column_steps[i, j, o].
    """
    window = Window.of("conv2d", shape_of(input)[1:-1], 3, 1, padding, 1)
    tiling = Tiling.with_side(window, shape_of(matrix)[0])
    spread = winograd.transform_input(input, tiling)
    rows = stage(spread.shape, lambda *at: spread(*at) * balance(at[-1]), "balanced")
    rounded, steps = round_rows(rows, rows.ndim - 1)
    totals = product(
        shape_of(rows)[2:-1],
        lambda row, k, _: rounded(*row, *k),
        matrix,
        batch_axes=2,
        total_dtype="int32",
    )

    def scaled(*at: Expr) -> Expr:
        return totals(*at).astype("float32") * steps(*at[:-1]) * column_steps(*at[:2], at[-1])

    return winograd.transform_output(stage(totals.shape, scaled, "scaled"), tiling)
