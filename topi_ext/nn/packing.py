"""The matrix of a product as panels: a few columns wide, and contiguous along the depth."""

from collections.abc import Sequence

from tvm import te
from tvm.ir import Expr

from topi_ext.language.expressions import dtype_of
from topi_ext.language.sizes import Shape, ceil_div, same, shape_of
from topi_ext.language.stage import Role, stage
from topi_ext.nn import winograd
from topi_ext.scalars.arithmetic import constant
from topi_ext.tensor.movement import permute, view


def pack_panels(matrix: te.Tensor, width: int, batch_axes: int = 0, groups: int = 1) -> te.Tensor:
    """(*batch, *depth, columns) -> (*batch, groups, panels, *depth, width), filled with zeros."""
    shape = shape_of(matrix)
    columns = shape[-1] // groups

    def element(*at: Expr) -> Expr:
        group, panel, *depth, lane = at[batch_axes:]
        column = panel * width + lane
        value = matrix(*at[:batch_axes], *depth, group * columns + column)
        if same(columns % width, 0):
            return value
        return te.if_then_else(column < columns, value, constant(0, dtype_of(matrix)))

    panels = [*shape[:batch_axes], groups, ceil_div(columns, width), *shape[batch_axes:-1], width]
    return stage(panels, element, "panels", Role.TABLE)


def unpack_panels(panels: te.Tensor, shape: Shape, batch_axes: int = 0) -> te.Tensor:
    """The matrix of `shape` that `panels` holds. A product reads the panels themselves."""
    groups, *_, width = shape_of(panels)[batch_axes:]
    columns = shape[-1] // groups

    def element(*at: Expr) -> Expr:
        group, column = (at[-1] // columns, at[-1] % columns) if groups > 1 else (0, at[-1])
        return panels(*at[:batch_axes], group, column // width, *at[batch_axes:-1], column % width)

    return stage(shape, element, "unpacked", Role.PACKED)


def pack_weight(
    weight: te.Tensor,
    axes: Sequence[int],
    winograd_tile: int | None = None,
    width: int | None = None,
    batch_axes: int = 0,
    groups: int = 1,
) -> te.Tensor:
    """A weight with its `axes` in that order; given a `width`, as the panels of that matrix."""
    if width is None:
        return permute(weight, axes)
    matrix = view(weight, axes)
    if winograd_tile:
        transformed = winograd.transform_weight(matrix, winograd_tile)
        matrix = winograd.with_gains(transformed, matrix, groups)
    return pack_panels(matrix, width, batch_axes, groups)
