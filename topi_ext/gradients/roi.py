"""Gradients of the operators that pool boxes into bins. The boxes get none."""

from collections.abc import Sequence

from tvm import te
from tvm.ir import Expr

from topi_ext.detection.boxes import Regions
from topi_ext.detection.roi_align import BinSamples
from topi_ext.gradients.convolution import require_grad
from topi_ext.language.expressions import dtype_of
from topi_ext.language.requirements import check_rank, require_shape
from topi_ext.language.sizes import Shape, as_index, shape_of, static
from topi_ext.language.stage import in_slices
from topi_ext.language.widening import widening
from topi_ext.tensor.indexing import scattered
from topi_ext.tensor.movement import channels_last, contiguous, in_layout, reshape, view


@widening
def roi_align_input(
    grad: te.Tensor,
    boxes: te.Tensor | Sequence[te.Tensor],
    input_shape: Shape,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
    layout: str = "NCHW",
) -> te.Tensor:
    """`input_shape` is (N, C, H, W) in either layout."""
    regions, slopes = _regions("roi_align", grad, boxes, input_shape, spatial_scale, layout)
    shape = shape_of(regions.image)
    slopes = contiguous(slopes)
    samples = BinSamples(regions, lambda _: shape[1:3], sampling_ratio, aligned)
    shares = samples.shares()
    domain = [
        regions.boxes.count,
        *regions.bins,
        *(lambda at: samples.rows_in(at[0], at[1]), 2),
        *(lambda at: samples.columns_in(at[0], at[2]), 2),
        shape[-1],
    ]

    def neighbour(at: Shape) -> tuple[tuple[Expr, Expr], tuple[Expr, Expr]]:
        return samples.row_at(*at[:2], *at[3:5]), samples.column_at(at[0], at[2], *at[5:7])

    def place(at: Shape) -> Shape:
        (y, _), (x, _) = neighbour(at)
        return [regions.boxes.image(at[0]), y, x, at[-1]]

    def value(*at: Expr) -> Expr:
        (_, y_share), (_, x_share) = neighbour(at)
        return y_share * x_share * shares(at[0]) * slopes(*at[:3], at[-1])

    result = in_layout(scattered(shape, domain, place, value, "sum", regions.requires), layout)
    return in_slices(result, 1) if layout == "NCHW" else result  # both ends are reordered anyway


@widening
def roi_pool_input(
    grad: te.Tensor,
    boxes: te.Tensor | Sequence[te.Tensor],
    argmax: te.Tensor,
    input_shape: Shape,
    layout: str = "NCHW",
) -> te.Tensor:
    """`argmax` is `roi_pool`'s second result. `input_shape` is (N, C, H, W) in either layout."""
    # The scale is 0 since the boxes say only which image each is in.
    regions, slopes = _regions("roi_pool", grad, boxes, input_shape, 0.0, layout)
    requires = regions.requires + require_shape(argmax, shape_of(grad), "roi_pool: the argmax")
    by_plane, places = (view(x, (0, 3, 1, 2)) for x in (slopes, channels_last(argmax, layout)))
    batch, channels, height, width = input_shape

    def place(at: Shape) -> Shape:
        return [regions.boxes.image(at[0]), at[1], as_index(places(*at))]

    shape = [batch, channels, height * width]
    planes = scattered(shape, shape_of(by_plane), place, by_plane, "sum", requires)
    return in_layout(view(reshape(planes, input_shape), (0, 2, 3, 1)), layout)


def _regions(
    operator: str,
    grad: te.Tensor,
    boxes: te.Tensor | Sequence[te.Tensor],
    input_shape: Shape,
    spatial_scale: float,
    layout: str,
) -> tuple[Regions, te.Tensor]:
    """Those of the operator itself, and `grad` with its channels last."""
    check_rank(grad, 4, f"{operator}: the gradient")
    slopes = channels_last(grad, layout)
    bins = [static(size, f"{operator}: the bins") for size in shape_of(slopes)[1:3]]
    unread = te.placeholder([as_index(size) for size in input_shape], dtype_of(grad))
    regions = Regions.of(operator, unread, boxes, bins, spatial_scale, "NCHW")
    shape = [regions.boxes.count, *bins, input_shape[1]]
    regions.requires.extend(require_grad(slopes, shape, operator))
    return regions, slopes
