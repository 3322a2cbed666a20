"""RoI Align and non-maximum suppression."""

import functools

from relay_frontend.importing import gathering, reducing, reshaping, slicing, windows
from relay_frontend.importing.builder import Refused
from relay_frontend.importing.tensors import Tensor, shape_of
from relay_frontend.onnx.context import Context, Given, converts
from relay_frontend.onnx.values import Value
from relay_frontend.op import detection, movement
from topi_ext.language.sizes import is_one


@converts("RoiAlign")
def roi_align(
    ctx: Context,
    x: Tensor,
    corners: Tensor,
    images: Tensor,
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
    coordinate_transformation_mode: str = "half_pixel",
) -> Tensor:
    if mode != "avg":
        raise Refused(f"in mode {mode}")
    shifts = {"half_pixel": True, "output_half_pixel": False}[coordinate_transformation_mode]
    boxes = reshaping.concat(ctx, [reshaping.unsqueeze(ctx, images, 1), corners], 1)
    size = output_height, output_width
    aligned = shifts and ctx.opset >= 16
    return detection.roi_align(x, boxes, size, spatial_scale, sampling_ratio or -1, aligned)


@converts("MaxRoiPool")
def roi_pool(
    ctx: Context, x: Tensor, boxes: Tensor, pooled_shape: list[int], spatial_scale: float = 1.0
) -> Tensor:
    return ctx.emit_all(detection.roi_pool(x, boxes, pooled_shape, spatial_scale))[0]


@converts("NonMaxSuppression", tensors=2)
def suppress(
    ctx: Context,
    boxes: Tensor,
    scores: Tensor,
    most: Given | None = None,
    iou_threshold: Given | None = None,
    score_threshold: Value | None = None,
    center_point_box: int = 0,
) -> Tensor:
    """Rows of image, class and box: in that order, and within a class by falling score."""
    batch, classes, _ = shape_of(scores)
    overlap = 0.0 if iou_threshold is None else ctx.number(iou_threshold, "iou_threshold")
    limit = ctx.maximum(0 if most is None else ctx.size(most, "limit", may_be_negative=True), 0)
    if score_threshold is None:
        is_candidate = ctx.full(shape_of(scores), 1, "bool")
    else:
        is_candidate = ctx.apply("gt", scores, ctx.reshape(ctx.tensor(score_threshold), ()))
    rows = gathering.nonzero(ctx, is_candidate)
    image, label, box = (slicing.select(ctx, rows, 1, column) for column in range(3))
    apply = functools.partial(ctx.apply, dtype="int64")

    def picked(x: Tensor, *indices: Tensor) -> Tensor:
        return gathering.gathered(ctx, x, gathering.places_indexed(ctx, x, indices))

    is_one_group = is_one(batch) and is_one(classes)
    groups = None if is_one_group else apply("add", apply("mul", image, classes), label)
    stops_early = is_one_group and isinstance(limit, int) and 0 < limit < 2**31
    padded, count = ctx.emit_all(
        detection.batched_nms(
            picked(_corners(ctx, boxes, center_point_box), image, box),
            picked(scores, image, label, box),
            groups,
            overlap,
            limit if stops_early else None,
        )
    )
    (found,) = ctx.read_sizes(count)
    kept = ctx.emit(movement.strided_slice(padded, 0, 0, found))
    if groups is None:
        return picked(rows, slicing.narrow(ctx, kept, 0, 0, ctx.minimum(found, limit)))
    in_order, places = reducing.sort(ctx, picked(groups, kept), 0, descending=False)
    # A box is among its class's best if the one `limit` places before it is of another.
    reach = ctx.minimum(found, limit)
    earlier = ctx.emit(windows.pad(ctx, in_order, [reach], [ctx.simplify(0 - reach)], value=-1))
    is_early = apply("ne", ctx.reshape(earlier, [found]), in_order)
    return picked(rows, picked(kept, picked(places, is_early)))


def _corners(ctx: Context, boxes: Tensor, is_centred: int) -> Tensor:
    """The least corner, then the greatest. The file may give any two opposite ones."""
    a, b = slicing.split(ctx, ctx.reshape(boxes, [*shape_of(boxes)[:2], 4]), [2, 2], 2)
    if is_centred:
        half = ctx.apply("mul", b, 0.5)
        pair = ctx.apply("sub", a, half), ctx.apply("add", a, half)
    else:
        pair = ctx.apply("minimum", a, b), ctx.apply("maximum", a, b)
    return ctx.emit(reshaping.concat(ctx, pair, 2))
