"""A layer's weight in the form that its kernel reads."""

from collections.abc import Sequence

from tvm import te

from topi_ext.nn import winograd
from topi_ext.nn.tiling import folded_matrix
from topi_ext.tensor.movement import permute, view
from topi_ext.tensor.panels import pack_panels


def prepare_matrix(
    matrix: te.Tensor,
    winograd_tile: int | None = None,
    winograd_stride: int = 1,
    is_late: bool = False,
) -> te.Tensor:
    """The matrix as an implementation with this `preparation` takes it."""
    if winograd_tile is None:
        return matrix
    folded = folded_matrix(matrix, winograd_stride)
    return folded if is_late else winograd.transform_weight(folded, winograd_tile)


def pack_weight(
    weight: te.Tensor,
    axes: Sequence[int],
    winograd_tile: int | None = None,
    width: int | None = None,
    batch_axes: int = 0,
    groups: int = 1,
    terms: int = 1,
    winograd_stride: int = 1,
    is_late: bool = False,
) -> te.Tensor:
    """A weight with its `axes` in that order; given a `width`, as the panels of that matrix."""
    if width is None:
        return permute(weight, axes)
    plain = view(weight, axes)
    matrix = prepare_matrix(plain, winograd_tile, winograd_stride, is_late)
    if winograd_tile:
        matrix = winograd.with_gains(matrix, folded_matrix(plain, winograd_stride), groups)
    return pack_panels(matrix, width, batch_axes, groups, terms)
