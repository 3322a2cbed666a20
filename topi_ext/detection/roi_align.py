"""RoI Align: the mean of evenly spaced samples in each bin of a box."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tvm import te, tirx
from tvm.ir import Expr

from topi_ext.detection.boxes import Boxes, Regions
from topi_ext.language.expressions import dtype_of, let, over
from topi_ext.language.sizes import Ints, Shape, Size, shape_of
from topi_ext.language.stage import Role, stage
from topi_ext.language.widening import widening
from topi_ext.scalars.arithmetic import Scalar, constant, like, rounded
from topi_ext.tensor.movement import contiguous, in_layout


@widening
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
    regions = Regions.of("roi_align", input, boxes, output_size, spatial_scale, layout)
    image = contiguous(regions.image)  # boxes read each pixel often, and all its channels at once
    _, *sizes, channels = shape_of(image)

    def read(at: Sequence[Expr], *pixel: Expr) -> Expr:
        return image(*pixel, at[-1])

    means = bin_means(regions, lambda _: sizes, read, channels, sampling_ratio, aligned)
    return in_layout(regions.in_slices_if_copied(means), layout)


@widening
def ps_roi_align(
    input: te.Tensor,
    boxes: te.Tensor | Sequence[te.Tensor],
    output_size: Ints,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    layout: str = "NCHW",
) -> te.Tensor:
    """As `torchvision.ops.ps_roi_align`: each bin has channels of its own."""
    regions = Regions.of("ps_roi_align", input, boxes, output_size, spatial_scale, layout)
    sizes = shape_of(regions.image)[1:-1]
    channels = regions.channels_of_a_bin()

    def read(at: Sequence[Expr], *pixel: Expr) -> Expr:
        return regions.image(*pixel, regions.own_channel(at))

    means = bin_means(
        regions, lambda _: sizes, read, channels, sampling_ratio, True, empty=math.nan
    )
    return in_layout(means, layout)


def bin_means(
    regions: Regions,
    sizes: Callable[[Expr], Shape],
    read: Callable[..., Expr],
    channels: Size,
    sampling_ratio: int,
    aligned: bool,
    empty: float = 0.0,
) -> te.Tensor:
    """`sizes(box)` are those of the box's map, and `read(result's index, n, y, x)` is its pixel."""
    samples = BinSamples(regions, sizes, sampling_ratio, aligned)

    def total(box: Expr, row: Expr, column: Expr, c: Expr) -> Expr:
        i, j = over(samples.rows_in(box, row)), over(samples.columns_in(box, column))
        lower, right = over(2), over(2)

        def corner(n: Expr, y: Expr, y_share: Expr, x: Expr, x_share: Expr) -> Expr:
            value = y_share * x_share * read([box, row, column, c], n, y, x)
            return te.if_then_else(te.all(n >= 0, y >= 0, x >= 0), value, like(0, value))

        down = samples.row_at(box, row, i.var, lower.var)
        across = samples.column_at(box, column, j.var, right.var)
        term = let([regions.boxes.image(box), *down, *across], corner)
        return te.sum(term, axis=[i, lower, j, right])

    shape = [regions.boxes.count, *regions.bins, channels]
    shares = samples.shares(empty)
    totals = stage(shape, total, "samples", requires=regions.requires)
    return stage(shape, lambda box, *at: totals(box, *at) * shares(box), "roi_align")


class BinSamples:
    """The samples of each bin: `_Sampling.neighbours` down the map, and across it."""

    def __init__(
        self, regions: Regions, sizes: Callable[[Expr], Shape], ratio: int, aligned: bool
    ) -> None:
        boxes = regions.boxes
        rows, columns = regions.bins
        self._down = _Sampling(boxes, 1, lambda box: sizes(box)[0], rows, ratio, aligned)
        self._across = _Sampling(boxes, 0, lambda box: sizes(box)[1], columns, ratio, aligned)
        self.rows_in, self.row_at = self._down.neighbours()
        self.columns_in, self.column_at = self._across.neighbours()

    def shares(self, empty: float = 0.0) -> te.Tensor:
        """For each box, what one sample counts for in its bin."""

        def share(box: Expr) -> Expr:
            count = self._down.grid(box) * self._across.grid(box)
            is_empty = count.equal(like(0, count))
            return tirx.Select(is_empty, like(empty, count), like(1, count) / count)

        return stage([self._down.boxes.count], share, "shares", Role.TABLE)


def _neighbour(position: Expr, side: Expr, extent: Size) -> tuple[Expr, Expr]:
    """The pixel before (side 0) or after (side 1) a position, or -1 for none; and its weight."""
    before = position.astype("int64")
    past = position - before.astype(dtype_of(position))
    pixel = tirx.Select(before < 0, before, te.min(before + side, extent - 1))
    return pixel, tirx.Select(side > 0, past, like(1, past) - past)


@dataclass(frozen=True)
class _Sampling:
    """Where the samples lie along one axis, rounded at each step as torchvision rounds them."""

    boxes: Boxes
    column: int
    extent: Callable[[Expr], Size]  # of a box's map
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
        return tirx.ceil(self.bin_size(box))

    def position(self, box: Expr, start: Expr, size: Expr, grid: Expr, sample: Expr) -> Expr:
        """The sample's coordinate, moved onto the map, or -1 if it is over a pixel away from it."""
        extent = self.extent(box)

        def moved(at: Expr) -> Expr:
            is_near = te.all(at >= self.number(-1), at <= self.number(extent), sample < grid)
            inner = te.min(te.max(at, self.number(0)), self.number(extent - 1))
            return tirx.Select(is_near, inner, self.number(-1))

        return let([start + rounded((sample + self.number(0.5)) * size / grid)], moved)

    def neighbours(self) -> tuple[Callable[..., Size], Callable[..., tuple[Expr, Expr]]]:
        """The visits to make for (box, bin), and the `_neighbour` at (box, bin, visit, side)."""
        if self.ratio <= 0:
            visits, position = self._adaptive_samples()
            return visits, lambda *at: _neighbour(position(*at[:3]), at[3], self.extent(at[0]))

        def fixed(box: Expr, cell: Expr, sample: Expr, side: Expr) -> tuple[Expr, Expr]:
            start = self.bin_start(box, cell)
            size = self.bin_size(box)
            at = self.position(box, start, size, self.grid(box), self.number(sample))
            return _neighbour(at, side, self.extent(box))

        shape = [self.boxes.count, self.bins, self.ratio, 2]
        pixels = stage(shape, lambda *at: fixed(*at)[0].astype("int32"), "pixels", Role.TABLE)
        shares = stage(shape, lambda *at: fixed(*at)[1], "shares", Role.TABLE)
        return lambda *_: self.ratio, lambda *at: (pixels(*at).astype("int64"), shares(*at))

    def _adaptive_samples(self) -> tuple[Callable[..., Size], Callable[..., Expr]]:
        """Visit only the samples near the map, so that the size of a box cannot cost time."""
        shape = [self.boxes.count, self.bins]

        def table(formula: Callable[[Expr, Expr], Expr]) -> te.Tensor:
            return stage(shape, formula, "bins", Role.TABLE)

        start, size = table(self.bin_start), table(lambda box, _: self.bin_size(box))
        grid = table(lambda box, _: te.max(self.grid(box), self.number(0)))

        def sample_at(coordinate: Size, *at: Expr) -> Expr:
            spacing = te.max(size(*at) / te.max(grid(*at), self.number(1)), self.number(0.5))
            sample = tirx.floor((self.number(coordinate) - start(*at)) / spacing)
            return te.min(te.max(sample, self.number(0)), grid(*at))

        margin = 4  # pixels, for the rounding of large coordinates
        first = table(lambda *at: sample_at(-1 - margin, *at))

        def visits(*at: Expr) -> Expr:
            count = sample_at(self.extent(at[0]) + margin, *at) - first(*at)
            return te.max(count.astype("int64"), 1)  # an empty sum is never initialised

        def position(box: Expr, cell: Expr, visit: Expr) -> Expr:
            at = box, cell
            return self.position(
                box, start(*at), size(*at), grid(*at), first(*at) + self.number(visit)
            )

        return table(visits), position
