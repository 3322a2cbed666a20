"""The matrix of a product as panels: a few columns wide, and contiguous along the depth."""

from tvm import te
from tvm.ir import Expr

from topi_ext.language.expressions import dtype_of
from topi_ext.language.sizes import Shape, ceil_div, same, shape_of
from topi_ext.language.stage import Role, stage
from topi_ext.scalars.arithmetic import constant


def pack_panels(
    matrix: te.Tensor, width: int, batch_axes: int = 0, groups: int = 1, terms: int = 1
) -> te.Tensor:
    """(*batch, *depth, columns) -> (*batch, groups, panels, *depth, width), filled with zeros.

    For an instruction that takes several `terms` of a sum at once, those lie side by side: the
    depth's last axis is that many times shorter, and the panels' last that many times longer.
    """
    *batch_and_depth, inner, all_columns = shape_of(matrix)
    columns = all_columns // groups

    def element(*at: Expr) -> Expr:
        group, panel, *outer, step, place = at[batch_axes:]
        k, lane = (step * terms + place % terms, place // terms) if terms > 1 else (step, place)
        column = panel * width + lane
        value = matrix(*at[:batch_axes], *outer, k, group * columns + column)
        if same(columns % width, 0):
            return value
        return te.if_then_else(column < columns, value, constant(0, dtype_of(matrix)))

    if not same(inner % terms, 0):
        raise ValueError(f"pack_panels: a depth of {inner} is no multiple of {terms}")
    batch, outer_depth = batch_and_depth[:batch_axes], batch_and_depth[batch_axes:]
    shape = [*batch, groups, ceil_div(columns, width), *outer_depth, inner // terms, width * terms]
    return stage(shape, element, "panels", Role.TABLE)


def unpack_panels(
    panels: te.Tensor, shape: Shape, batch_axes: int = 0, terms: int = 1
) -> te.Tensor:
    """The matrix of `shape` that `panels` holds. A product reads the panels themselves."""
    groups, *_, length = shape_of(panels)[batch_axes:]
    width = length // terms
    columns = shape[-1] // groups

    def element(*at: Expr) -> Expr:
        *outer, k, column = at[batch_axes:]
        group, column = (column // columns, column % columns) if groups > 1 else (0, column)
        lane = column % width
        inner = (k // terms, lane * terms + k % terms) if terms > 1 else (k, lane)
        return panels(*at[:batch_axes], group, column // width, *outer, *inner)

    return stage(shape, element, "unpacked", Role.PACKED, terms=terms)
