"""Regions of interest, [batch, x1, y1, x2, y2], made safe to index with."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from tvm import te, tirx
from tvm.ir import Expr

from topi_ext.movement import concat, pad
from topi_ext.scalar import cast, constant, like, rounded
from topi_ext.sizes import Size, shape_of, shape_text
from topi_ext.stage import Role, check_rank, dtype_of, first_fault, require_equal, stage

# Past this, float32 cannot tell neighbouring pixels apart.
_LARGEST_COORDINATE = 2**24


def with_batch_indices(boxes: Sequence[te.Tensor]) -> te.Tensor:
    """One (L, 4) tensor for each image, as one (K, 5)."""
    if not boxes:
        raise ValueError("a list of boxes needs one (L, 4) tensor for each image, but it is empty")
    for corners in boxes:
        check_rank(corners, 2, "each image's boxes")
    return concat(*(pad(part, (0, 1), (0, 0), image) for image, part in enumerate(boxes)), axis=0)


@dataclass(frozen=True)
class Boxes:
    count: Any
    image: te.Tensor  # (count,) int64: the batch index, or -1 if any box is at fault
    corners: te.Tensor  # (count, 4) on the feature map, or zeros if any box is at fault

    @classmethod
    def of(cls, operator: str, rois: te.Tensor, batch: Size, spatial_scale: float) -> Self:
        check_rank(rois, 2, f"{operator}: the boxes")
        (count, columns), dtype = shape_of(rois), dtype_of(rois)
        message = f"{operator}: the boxes must be (K, 5), but they are {shape_text(rois.shape)}"
        requires = require_equal(columns, 5, message)

        def corner(box: Expr, column: Size) -> Expr:
            return rois(box, column + 1) * constant(spatial_scale, dtype)

        def is_tame(box: Expr) -> Expr:
            values = (rois(box, 0), *(corner(box, column) for column in range(4)))
            return te.all(*(tirx.abs(v) <= like(_LARGEST_COORDINATE, v) for v in values))

        def batch_index(box: Expr) -> Expr:
            return cast(rois(box, 0), "int64")

        def is_wild(box: Expr) -> Expr:
            return tirx.Select(is_tame(box), False, True)  # `not` would turn into a test NaN passes

        def is_stray(box: Expr) -> Expr:
            return te.any(batch_index(box) < 0, batch_index(box) >= batch)

        known = f"the {batch} images" if isinstance(batch, int) else "the images"
        wild = f"holds a NaN, an infinity or a coordinate beyond {_LARGEST_COORDINATE:,} pixels"
        stray = f"has batch index {{value}}, which is not one of {known} of the batch"
        statuses = [
            first_fault(count, is_bad, batch_index, f"{operator}: box {{position}} {what}")
            for is_bad, what in ((is_wild, wild), (is_stray, stray))
        ]

        def if_sound(value: Expr, otherwise: int) -> Expr:
            is_sound = te.all(*(status(0) < 0 for status in statuses))
            return tirx.Select(is_sound, value, like(otherwise, value))

        image = stage(
            [count],
            lambda box: if_sound(batch_index(box), -1),
            "box_image",
            Role.TABLE,
            requires=requires,
        )
        corners = stage(
            [count, 4],
            lambda *at: if_sound(rounded(corner(*at)), 0),
            "corners",
            Role.TABLE,
            box_scale=float(spatial_scale),
        )
        return cls(count, image, corners)
