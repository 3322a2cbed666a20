"""Pooling over regions of interest."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tvm import te, tirx
from tvm.ir import Expr

from topi_ext.boxes import Boxes, with_batch_indices
from topi_ext.movement import channels_last, contiguous, in_layout
from topi_ext.scalar import Scalar, constant, like, rounded
from topi_ext.sizes import Ints, Size, per_axis, shape_of
from topi_ext.stage import (
    Role,
    check_rank,
    check_same_dtype,
    dtype_of,
    let,
    over,
    require,
    stage,
)


def roi_align(
    input: te.Tensor,
    boxes: te.Tensor | Sequence[te.Tensor],
    output_size: Ints,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
    layout: str = "NCHW",
) -> te.Tensor:
    """As `torchvision.ops.roi_align`: the mean of each bin's samples."""
    check_rank(input, 4, "roi_align: the input")
    # Boxes read each pixel often, and all its channels at once.
    image = contiguous(channels_last(input, layout))
    batch, height, width, channels = shape_of(image)
    if not math.isfinite(spatial_scale):
        raise ValueError(f"roi_align: spatial_scale must be finite, not {spatial_scale}")
    if not dtype_of(input).startswith("float"):
        raise TypeError(f"roi_align: the input must hold floats, not {dtype_of(input)}")
    boxes = with_batch_indices(boxes) if isinstance(boxes, list | tuple) else boxes
    rois = Boxes.of("roi_align", boxes, batch, spatial_scale)
    check_same_dtype("roi_align", input=input, boxes=boxes)
    bins = per_axis(output_size, 2, "roi_align: output_size", minimum=1)
    down = _Sampling(rois, 1, height, bins[0], sampling_ratio, aligned)
    across = _Sampling(rois, 0, width, bins[1], sampling_ratio, aligned)
    (rows_in, row_at), (columns_in, column_at) = down.samples(), across.samples()

    def total(box: Expr, row: Expr, column: Expr, c: Expr) -> Expr:
        i, j = over(rows_in(box, row)), over(columns_in(box, column))
        lower, right = over(2), over(2)

        def corner(n: Expr, y: Expr, x: Expr) -> Expr:
            (h, h_share), (w, w_share) = (
                neighbour(y, lower.var, height),
                neighbour(x, right.var, width),
            )
            value = h_share * w_share * image(n, h, w, c)
            return te.if_then_else(te.all(n >= 0, y >= 0, x >= 0), value, like(0, y))

        where = rois.image(box), row_at(box, row, i.var), column_at(box, column, j.var)
        return te.sum(let(where, corner), axis=[i, j, lower, right])

    shape = [rois.count, *bins, channels]
    message = f"roi_align: the feature map of {height} by {width} is empty"
    requires = require(height > 0, message) + require(width > 0, message)
    totals = stage(shape, total, "samples", requires=requires)

    def mean(box: Expr, *at: Expr) -> Expr:
        count = down.grid(box) * across.grid(box)
        return totals(box, *at) * (like(1, count) / te.max(count, like(1, count)))

    return in_layout(stage(shape, mean, "roi_align"), layout)


def neighbour(position: Expr, side: Expr, extent: Size) -> tuple[Expr, Expr]:
    """The pixel before (side 0) or after (side 1) a position on the map, and its linear weight."""
    before = position.astype("int64")
    past = position - before.astype(dtype_of(position))
    return te.min(before + side, extent - 1), tirx.Select(side > 0, past, like(1, past) - past)


@dataclass(frozen=True)
class _Sampling:
    """Where the samples lie along one axis, rounded at each step as torchvision rounds them."""

    boxes: Boxes
    column: int
    extent: Any
    bins: int
    ratio: int
    aligned: bool

    def number(self, value: Scalar) -> Expr:
        return constant(value, dtype_of(self.boxes.corners))

    def edge(self, box: Expr, column: int) -> Expr:
        return self.boxes.corners(box, column) - self.number(0.5 if self.aligned else 0)

    def bin_size(self, box: Expr) -> Expr:
        length = self.edge(box, self.column + 2) - self.edge(box, self.column)
        return (length if self.aligned else te.max(length, self.number(1))) / self.number(self.bins)

    def bin_start(self, box: Expr, cell: Expr) -> Expr:
        return self.edge(box, self.column) + rounded(self.number(cell) * self.bin_size(box))

    def grid(self, box: Expr) -> Expr:
        """The number of samples in a bin, as a float."""
        if self.ratio > 0:
            return self.number(self.ratio)
        return te.max(tirx.ceil(self.bin_size(box)), self.number(0))

    def position(self, start: Expr, size: Expr, grid: Expr, sample: Expr) -> Expr:
        """The sample's coordinate, moved onto the map, or -1 if it is over a pixel away from it."""

        def moved(at: Expr) -> Expr:
            is_near = te.all(at >= self.number(-1), at <= self.number(self.extent), sample < grid)
            inner = te.min(te.max(at, self.number(0)), self.number(self.extent - 1))
            return tirx.Select(is_near, inner, self.number(-1))

        return let([start + rounded((sample + self.number(0.5)) * size / grid)], moved)

    def samples(self) -> tuple[Callable[[Expr, Expr], Size], Callable[[Expr, Expr, Expr], Expr]]:
        """How many samples of (box, bin) to visit, and the position of (box, bin, visit)."""
        if self.ratio <= 0:
            return self._adaptive_samples()

        def position(box: Expr, cell: Expr, sample: Expr) -> Expr:
            start, size = self.bin_start(box, cell), self.bin_size(box)
            return self.position(start, size, self.grid(box), self.number(sample))

        table = stage([self.boxes.count, self.bins, self.ratio], position, "positions", Role.TABLE)
        return lambda *_: self.ratio, table

    def _adaptive_samples(self) -> tuple[Callable[..., Size], Callable[..., Expr]]:
        """Visit only the samples near the map, so that the size of a box cannot cost time."""
        shape = [self.boxes.count, self.bins]

        def table(formula: Callable[[Expr, Expr], Expr]) -> te.Tensor:
            return stage(shape, formula, "bins", Role.TABLE)

        start, size = table(self.bin_start), table(lambda box, _: self.bin_size(box))
        grid = table(lambda box, _: self.grid(box))

        def sample_at(coordinate: Size, *at: Expr) -> Expr:
            spacing = te.max(size(*at) / te.max(grid(*at), self.number(1)), self.number(0.5))
            sample = tirx.floor((self.number(coordinate) - start(*at)) / spacing)
            return te.min(te.max(sample, self.number(0)), grid(*at))

        margin = 4  # pixels, for the rounding of large coordinates
        first = table(lambda *at: sample_at(-1 - margin, *at))

        def visits(*at: Expr) -> Expr:
            count = sample_at(self.extent + margin, *at) - first(*at)
            return te.max(count.astype("int64"), 1)  # an empty sum is never initialised

        def position(box: Expr, cell: Expr, visit: Expr) -> Expr:
            at = box, cell
            return self.position(start(*at), size(*at), grid(*at), first(*at) + self.number(visit))

        return table(visits), position
