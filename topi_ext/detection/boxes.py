"""Regions of interest, [batch, x1, y1, x2, y2], made safe to index with."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from tvm import te, tirx
from tvm.ir import Expr

from topi_ext.language.expressions import dtype_of
from topi_ext.language.faults import first_fault
from topi_ext.language.requirements import (
    Requirement,
    check_floats,
    check_rank,
    check_same_dtype,
    require,
    require_equal,
)
from topi_ext.language.sizes import (
    Ints,
    Size,
    per_axis,
    ravel,
    shape_of,
    shape_text,
    static,
    volume,
)
from topi_ext.language.stage import Role, in_slices, role_of, stage
from topi_ext.scalars.arithmetic import cast, constant, like, rounded
from topi_ext.tensor.movement import channels_last, concat, pad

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
    count: Size
    image: te.Tensor  # (count,) int64: the batch index, or -1 if any box is at fault
    corners: te.Tensor  # (count, 4) on the feature map, or zeros if any box is at fault

    @classmethod
    def of(
        cls, operator: str, rois: te.Tensor, batch: Size, spatial_scale: float | te.Tensor
    ) -> Self:
        """The scale is one for all, or a tensor of one for each box."""
        check_rank(rois, 2, f"{operator}: the boxes")
        count, columns = shape_of(rois)
        dtype = dtype_of(rois)
        message = f"{operator}: the boxes must be (K, 5), but they are {shape_text(rois.shape)}"
        requires = require_equal(columns, 5, message)

        def corner(box: Expr, column: Size) -> Expr:
            scale = (
                spatial_scale(box) if callable(spatial_scale) else constant(spatial_scale, dtype)
            )
            return rois(box, column + 1) * scale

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
            box_scale=None if isinstance(spatial_scale, te.Tensor) else float(spatial_scale),
        )
        return cls(count, image, corners)


@dataclass(frozen=True)
class Regions:
    """The checked arguments of an operator that pools boxes into bins."""

    operator: str
    image: te.Tensor  # channels last
    boxes: Boxes
    bins: tuple[int, ...]
    requires: list[Requirement]

    @classmethod
    def of(
        cls,
        operator: str,
        input: te.Tensor,
        boxes: te.Tensor | Sequence[te.Tensor],
        output_size: Ints,
        spatial_scale: float | te.Tensor,
        layout: str,
    ) -> Self:
        check_rank(input, 4, f"{operator}: the input")
        check_floats(input, f"{operator}: the input")
        if not isinstance(spatial_scale, te.Tensor) and not math.isfinite(spatial_scale):
            raise ValueError(f"{operator}: spatial_scale must be finite, not {spatial_scale}")
        image = channels_last(input, layout)
        batch, height, width, _ = shape_of(image)
        boxes = with_batch_indices(boxes) if isinstance(boxes, list | tuple) else boxes
        rois = Boxes.of(operator, boxes, batch, spatial_scale)
        check_same_dtype(operator, input=input, boxes=boxes)
        bins = per_axis(output_size, 2, f"{operator}: output_size", minimum=1)
        message = f"{operator}: the feature map of {height} by {width} is empty"
        requires = require(height > 0, message) + require(width > 0, message)
        return cls(operator, image, rois, bins, requires)

    def in_slices_if_copied(self, result: te.Tensor) -> te.Tensor:
        """A map that must be reordered anyway can be, a cache-sized slice of channels at a time."""
        return in_slices(result, 3) if role_of(self.image) == Role.PERMUTE else result

    def channels_of_a_bin(self) -> int:
        """For the position-sensitive operators."""
        channels = static(shape_of(self.image)[-1], f"{self.operator}: the channel count")
        if channels % volume(self.bins):
            raise ValueError(
                f"{self.operator}: {channels} channels cannot be shared among {self.bins} bins"
            )
        return channels // math.prod(self.bins)

    def own_channel(self, at: Sequence[Expr]) -> Expr:
        """The channel that the position-sensitive result [box, row, column, channel] reads."""
        return at[3] * volume(self.bins) + ravel(at[1:3], self.bins)
