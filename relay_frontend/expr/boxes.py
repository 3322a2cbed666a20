"""`relay.vision`: operators on boxes."""

from typing import Any

import numpy as np
from tvm import relax

from relay_frontend.expr.operands import Call, Ints
from relay_frontend.expr.shapes import stack
from relay_frontend.expr.tree import reading
from relay_frontend.expr.values import TupleWrapper
from relay_frontend.importing import reducing, reshaping, slicing
from relay_frontend.importing.tensors import Tensor, dtype_of, rank_of, shape_of
from relay_frontend.op import detection, indexing, movement

_ABSENT = -1  # fills the rows and indices of boxes that are dropped


def roi_align(
    data: Tensor,
    rois: Tensor,
    pooled_size: Ints,
    spatial_scale: float,
    sample_ratio: int = -1,
    layout: str = "NCHW",
    mode: str = "avg",
) -> Tensor:
    """Each row of `rois` is an image's index, and then x1, y1, x2 and y2."""
    call = Call("vision.roi_align", data, rois)
    if mode != "avg":
        raise call.refusal(f"mode={mode!r}")
    size = call.ints("pooled_size", pooled_size, 2)
    image = call.relaid(data, layout, "NCHW")
    pooled = call.emit(detection.roi_align(image, rois, size, spatial_scale, sample_ratio))
    return call.relaid(pooled, "NCHW", layout)


def roi_pool(
    data: Tensor, rois: Tensor, pooled_size: Ints, spatial_scale: float, layout: str = "NCHW"
) -> Tensor:
    call = Call("vision.roi_pool", data, rois)
    size = call.ints("pooled_size", pooled_size, 2)
    image = call.relaid(data, layout, "NCHW")
    pooled, _ = call.emit_all(detection.roi_pool(image, rois, size, spatial_scale))
    return call.relaid(pooled, "NCHW", layout)


def get_valid_counts(
    data: Tensor, score_threshold: Any, id_index: int = 0, score_index: int = 1
) -> TupleWrapper:
    """How many boxes of each image score above the threshold; those boxes first; their indices."""
    call = Call("vision.get_valid_counts", data)
    _check_columns(call, data, score_index, max(id_index, 0))
    if isinstance(score_threshold, relax.Expr):
        Call(call.name, score_threshold)
    is_valid = call.apply("gt", slicing.select(call, data, 2, score_index), score_threshold)
    if id_index >= 0:
        has_class = call.apply("ge", slicing.select(call, data, 2, id_index), 0)
        is_valid = call.apply("logical_and", is_valid, has_class, dtype="bool")
    flags, order = reducing.sort(call, call.cast(is_valid, "int32"), 1, descending=True)
    index = reshaping.unsqueeze(call, order, 2)
    rows = call.emit(indexing.gather(data, index, shape=shape_of(data), axes=(0, None, 2)))
    return TupleWrapper(
        [
            reducing.reduce(call, flags, "sum", 1, keepdims=False),
            _where_present(call, flags, rows),
            _where_present(call, flags, call.cast(order, "int32")),
        ]
    )


def non_max_suppression(
    data: Tensor,
    valid_count: Tensor,
    indices: Tensor,
    max_output_size: Any = -1,
    iou_threshold: Any = 0.5,
    force_suppress: bool = False,
    top_k: int = -1,
    coord_start: int = 2,
    score_index: int = 1,
    id_index: int = 0,
    return_indices: bool = True,
    invalid_to_bottom: bool = False,
) -> Tensor:
    """The kept boxes' `indices` and their number; or else all the boxes, by falling score.

    A box is dropped if its score is not above 0, or if it overlaps a better one of its class by
    `iou_threshold` or more.
    """
    call = Call("vision.non_max_suppression", data, valid_count, indices)
    _check_columns(call, data, score_index, max(id_index, 0), coord_start, coord_start + 3)
    (limit,) = call.ints("max_output_size", max_output_size, 1)
    threshold = np.float32(np.asarray(call.known("iou_threshold", iou_threshold)).item())
    if not threshold > 0:
        raise call.refusal(f"iou_threshold={threshold}, which is not above 0,")
    just_below = float(np.nextafter(threshold, np.float32(0)))  # ours drops only what is above
    (batch,) = call.fixed("batch", shape_of(data)[:1])
    count = shape_of(data)[1]
    if not _has_shape(call, valid_count, [batch]) or not _has_shape(call, indices, [batch, count]):
        raise call.error(f"valid_count is {valid_count.ty} and indices {indices.ty}, for {data.ty}")
    places = call.emit(movement.arange(count, 0, 1, "int64"))

    def of_image(image: int) -> list[Tensor]:
        rows, valid, names = (
            slicing.select(call, x, 0, image) for x in (data, valid_count, indices)
        )
        is_valid = call.apply("lt", places, valid, dtype="int64")
        scores = call.apply("where", is_valid, slicing.select(call, rows, 1, score_index), 0)
        scores = call.apply("where", call.apply("gt", scores, 0), scores, 0)  # NaN too
        scores, order = reducing.sort(call, scores, 0, descending=True)
        rows = _picked(call, rows, order)
        # Those that do not compete come last, so they suppress none that does.
        competes = call.apply("gt", scores, 0)
        if top_k > 0:
            is_top = call.apply("lt", places, top_k, dtype="int64")
            competes = call.apply("logical_and", competes, is_top, dtype="bool")
        by_class = id_index >= 0 and not force_suppress
        classes = call.cast(slicing.select(call, rows, 1, id_index), "int64") if by_class else None
        boxes = _corners(call, rows, coord_start)
        most = limit if limit > 0 else None
        kept, _ = call.emit_all(detection.batched_nms(boxes, scores, classes, just_below, most))
        flags = _picked(call, call.cast(competes, "int32"), kept)
        if return_indices:
            found = call.cast(_picked(call, names, _picked(call, order, kept)), "int32")
            return [
                _where_present(call, flags, found),
                reducing.reduce(call, flags, "sum", 0, True),
            ]
        if invalid_to_bottom:
            return [_where_present(call, flags, _picked(call, rows, kept))]
        in_place = indexing.scatter(flags, kept, shape=(count,), axes=(None,), function="sum")
        return [_where_present(call, call.emit(in_place), rows)]

    results = [stack(parts, 0) for parts in zip(*map(of_image, range(batch)))]
    results = [reading(result, data, valid_count, indices) for result in results]
    return TupleWrapper(results) if return_indices else results[0]


def _check_columns(call: Call, data: Tensor, *columns: int) -> None:
    call.require_floats(data)
    widths = call.fixed("number of columns", shape_of(data)[2:])
    if len(widths) != 1 or min(columns) < 0 or max(columns) >= widths[0]:
        raise call.error(f"the data must be (images, boxes, columns) with {columns}, not {data.ty}")


def _has_shape(call: Call, x: Tensor, shape: list[Any]) -> bool:
    return rank_of(x) == len(shape) and all(map(call.same, shape_of(x), shape))


def _corners(call: Call, rows: Tensor, first: int) -> Tensor:
    """Relay takes any two opposite corners."""
    ends = [slicing.narrow(call, rows, 1, start, 2) for start in (first, first + 2)]
    ordered = [call.apply(function, *ends) for function in ("minimum", "maximum")]
    return call.emit(reshaping.concat(call, ordered, 1))


def _picked(call: Call, x: Tensor, index: Tensor) -> Tensor:
    """Elements or rows, with zeros for an index of -1."""
    axes = (None, *range(1, rank_of(x)))
    return call.emit(indexing.gather(x, call.along(index, x, 0), shape=shape_of(x), axes=axes))


def _where_present(call: Call, flags: Tensor, x: Tensor) -> Tensor:
    flags = call.reshape(flags, (*shape_of(flags), *[1] * (rank_of(x) - rank_of(flags))))
    return call.apply("where", flags, x, _ABSENT, dtype=dtype_of(x))
