"""RoI Pool: the maximum or the mean of the whole pixels in each bin of a box."""

from collections.abc import Callable, Sequence

import numpy as np
from tvm import te, tirx
from tvm.ir import Expr

from topi_ext.detection.boxes import Regions
from topi_ext.language.empty_reductions import or_identity
from topi_ext.language.expressions import dtype_of, over
from topi_ext.language.sizes import Ints, as_index, shape_of
from topi_ext.language.stage import Role, stage
from topi_ext.language.widening import widening
from topi_ext.scalars.arithmetic import constant, like
from topi_ext.tensor.movement import contiguous, in_layout
from topi_ext.tensor.reduction import highest

# Unlike `REDUCERS["max"]`, it passes over a NaN, as torchvision does.
_LARGER = te.comm_reducer(
    lambda a, b: tirx.Select(b > a, b, a), lambda ty: constant(np.finfo(str(ty)).min, str(ty))
)


@widening
def roi_pool(
    input: te.Tensor,
    boxes: te.Tensor | Sequence[te.Tensor],
    output_size: Ints,
    spatial_scale: float = 1.0,
    layout: str = "NCHW",
) -> tuple[te.Tensor, te.Tensor]:
    """As `torchvision.ops.roi_pool`; and, in int32, each maximum's place in its plane, or -1."""
    regions = Regions.of("roi_pool", input, boxes, output_size, spatial_scale, layout)
    image = contiguous(regions.image)
    bins = _Bins(regions, includes_end=True)
    _, _, width, channels = shape_of(image)
    shape = [regions.boxes.count, *regions.bins, channels]
    none = constant(highest("int32"), "int32")
    lowest = float(np.finfo(dtype_of(image)).min)

    def peak(*at: Expr) -> Expr:
        return bins.over(at, _LARGER, lambda n, y, x: image(n, y, x, at[3]))

    def first_peak(*at: Expr) -> Expr:
        def place(n: Expr, y: Expr, x: Expr) -> Expr:
            is_peak = image(n, y, x, at[3]).equal(peaks(*at))
            return tirx.Select(is_peak, (y * width + x).astype("int32"), none)

        return bins.over(at, te.min, place)

    def output(*at: Expr) -> Expr:
        return tirx.Select(bins.area(at) > 0, peaks(*at), like(0, peaks(*at)))

    def argmax(*at: Expr) -> Expr:
        return tirx.Select(peaks(*at) > like(lowest, peaks(*at)), places(*at), -1)

    peaks = or_identity(stage(shape, peak, "peaks", requires=regions.requires))
    places = stage(shape, first_peak, "places")
    values = stage(shape, output, "roi_pool")
    positions = stage(shape, argmax, "argmax")
    return in_layout(values, layout), in_layout(positions, layout)


@widening
def ps_roi_pool(
    input: te.Tensor,
    boxes: te.Tensor | Sequence[te.Tensor],
    output_size: Ints,
    spatial_scale: float = 1.0,
    layout: str = "NCHW",
) -> te.Tensor:
    """As `torchvision.ops.ps_roi_pool`: the mean of each bin, which has channels of its own."""
    regions = Regions.of("ps_roi_pool", input, boxes, output_size, spatial_scale, layout)
    shape = [regions.boxes.count, *regions.bins, regions.channels_of_a_bin()]
    bins = _Bins(regions, includes_end=False)

    def total(*at: Expr) -> Expr:
        return bins.over(at, te.sum, lambda *pixel: regions.image(*pixel, regions.own_channel(at)))

    def mean(*at: Expr) -> Expr:
        return totals(*at) / te.max(bins.area(at), 1).astype(dtype_of(totals))

    totals = or_identity(stage(shape, total, "totals", requires=regions.requires))
    return in_layout(stage(shape, mean, "ps_roi_pool"), layout)


class _Bins:
    """The pixels of each bin. Where a box does not include its end, neither does the map."""

    def __init__(self, regions: Regions, includes_end: bool) -> None:
        self._regions = regions
        self._end = int(includes_end)
        self._rows = self._edges(0)
        self._columns = self._edges(1)

    def area(self, at: Sequence[Expr]) -> Expr:
        rows, columns = self._lengths(at)
        return rows * columns

    def over(
        self, at: Sequence[Expr], reducer: Callable[..., Expr], term: Callable[..., Expr]
    ) -> Expr:
        """`term(n, y, x)`, reduced over the bin of the result at `at`."""
        i, j = map(over, self._lengths(at))
        pixel = self._rows(at[0], at[1], 0) + i, self._columns(at[0], at[2], 0) + j
        return reducer(term(self._regions.boxes.image(at[0]), *pixel), axis=[i, j])

    def _lengths(self, at: Sequence[Expr]) -> list[Expr]:
        sides = zip((self._rows, self._columns), at[1:3], strict=True)
        return [edges(at[0], cell, 1) - edges(at[0], cell, 0) for edges, cell in sides]

    def _edges(self, axis: int) -> te.Tensor:
        """(boxes, bins, 2): where each bin starts and ends along an axis of the map."""
        boxes = self._regions.boxes
        count = self._regions.bins[axis]
        size = shape_of(self._regions.image)[1 + axis]
        real = dtype_of(boxes.corners)

        def whole(x: Expr) -> Expr:
            """Halves round away from zero."""
            below = tirx.floor(tirx.abs(x))
            size = below.astype("int64") + (tirx.abs(x) - below >= like(0.5, x)).astype("int64")
            return tirx.Select(x < like(0, x), -size, size)

        def edge(box: Expr, cell: Expr, side: Expr) -> Expr:
            first, last = (whole(boxes.corners(box, column - axis)) for column in (1, 3))
            step = te.max(last - first + self._end, 1).astype(real) / constant(count, real)
            reach = (cell + side).astype(real) * step
            place = first + tirx.Select(side > 0, tirx.ceil(reach), tirx.floor(reach)).astype(
                "int64"
            )
            inside = te.min(te.max(place, 0), as_index(size - 1 + self._end))
            return tirx.Select(boxes.image(box) < 0, as_index(0), inside)

        return stage([boxes.count, count, 2], edge, "edges", Role.TABLE)
