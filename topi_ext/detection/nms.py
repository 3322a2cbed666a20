"""How much boxes overlap, and non-maximum suppression."""

from collections.abc import Sequence

import numpy as np
from tvm import te, tirx
from tvm.ir import Expr

from topi_ext.language.expressions import dtype_of, let
from topi_ext.language.requirements import Requirement, check_floats, check_rank, require_equal
from topi_ext.language.sizes import Size, as_index, least, shape_of, shape_text
from topi_ext.language.stage import Role, stage, table_of
from topi_ext.language.widening import widening
from topi_ext.scalars.arithmetic import constant, like, rounded
from topi_ext.tensor.indexing import scattered
from topi_ext.tensor.selection import greedy_choice, running_counts, sort, true_positions

Pair = tuple[te.Tensor, te.Tensor]


@widening
def box_iou(boxes1: te.Tensor, boxes2: te.Tensor) -> te.Tensor:
    """As `torchvision.ops.box_iou`: each box of the first against each of the second."""
    requires = _check_boxes("box_iou", boxes1) + _check_boxes("box_iou", boxes2)

    def element(i: Expr, j: Expr) -> Expr:
        return _iou([boxes1(i, c) for c in range(4)], [boxes2(j, c) for c in range(4)])

    return stage([boxes1.shape[0], boxes2.shape[0]], element, "iou", requires=requires)


@widening
def nms(boxes: te.Tensor, scores: te.Tensor, iou_threshold: float) -> Pair:
    """As `torchvision.ops.nms`, padded with -1 to the number of boxes; and (1,) how many stay."""
    return batched_nms(boxes, scores, None, iou_threshold)


@widening
def batched_nms(
    boxes: te.Tensor,
    scores: te.Tensor,
    idxs: te.Tensor | None,
    iou_threshold: float,
    limit: int | None = None,
) -> Pair:
    """`nms` within each class of `idxs`. No work goes into boxes after the best `limit`."""
    requires = _check_boxes("nms", boxes)
    count = shape_of(boxes)[0]
    for name, vector in (("scores", scores), ("classes", scores if idxs is None else idxs)):
        check_rank(vector, 1, f"nms: the {name}")
        message = f"nms: there are {count} boxes, but {shape_of(vector)[0]} {name}"
        requires += require_equal(vector.shape[0], count, message)
    _, by_score = sort(stage([count], scores, "scores", requires=requires), 0, descending=True)
    if idxs is None:
        classes = stage([count], lambda _: as_index(0), "classes")
        kept = _survivors(boxes, by_score, classes, iou_threshold, limit)
    else:
        classes, ranks = sort(stage([count], lambda i: idxs(by_score(i)), "classes"), 0, False)
        order = stage([count], lambda i: by_score(ranks(i)), "order")
        by_class = _survivors(boxes, order, table_of(classes), iou_threshold, limit)
        kept = scattered([count], [count], lambda at: [ranks(*at)], by_class, "max")
    mask = stage([count], lambda i: kept(i) > 0, "kept")
    totals, found = running_counts(mask)
    places = true_positions(mask, totals, count)
    total = found if limit is None else stage([1], lambda _: least(found(0), limit), "count")

    def element(i: Expr) -> Expr:
        return te.if_then_else(i < total(0), by_score(places(i)), as_index(-1))

    return stage([count], element, "nms"), total


def _survivors(
    boxes: te.Tensor, order: te.Tensor, classes: te.Tensor, threshold: float, limit: int | None
) -> te.Tensor:
    """1 for each box in `order` that no earlier survivor of its run of `classes` overlaps."""
    count = order.shape[0]
    dtype = dtype_of(boxes)
    corners = stage([4, count], lambda c, i: boxes(order(i), c), "corners", Role.TABLE)
    bar = np.array(threshold, dtype)
    if float(bar) > threshold:  # torchvision compares in float64
        bar = np.nextafter(bar, np.array(-np.inf, dtype))

    def conflict(i: Expr, j: Expr) -> Expr:
        first, second = ([corners(c, box) for c in range(4)] for box in (i, j))
        return (_iou(first, second) > constant(float(bar), dtype)).astype("int32")

    return greedy_choice(stage([count, count], conflict, "conflicts"), classes, limit)


def _iou(a: Sequence[Expr], b: Sequence[Expr]) -> Expr:
    def area(box: Sequence[Expr]) -> Expr:
        return rounded((box[2] - box[0]) * (box[3] - box[1]))

    def shared(low: int, high: int) -> Expr:
        end = tirx.Select(b[high] < a[high], b[high], a[high])
        length = end - tirx.Select(a[low] < b[low], b[low], a[low])
        return let([length], lambda x: tirx.Select(x > like(0, x), x, like(0, x)))

    return let([rounded(shared(0, 2) * shared(1, 3))], lambda x: x / (area(a) + area(b) - x))


def _check_boxes(operator: str, boxes: te.Tensor) -> list[Requirement]:
    check_rank(boxes, 2, f"{operator}: the boxes")
    check_floats(boxes, f"{operator}: the boxes")
    columns: Size = shape_of(boxes)[1]
    message = f"{operator}: the boxes must be (N, 4), but they are {shape_text(boxes.shape)}"
    return require_equal(columns, 4, message)
