"""torchvision's operators on boxes."""

from typing import Any

from relay_frontend import op
from relay_frontend.op import movement

from .context import Context, Tensor
from .registry import converts


@converts("torchvision::roi_align")
def roi_align(ctx: Context, x: Tensor, rois: Tensor, scale: float, *rest: Any) -> Tensor:
    return op.roi_align(x, rois, rest[:2], scale, *rest[2:])


@converts("torchvision::roi_pool")
def roi_pool(ctx: Context, x: Tensor, rois: Tensor, scale: float, *size: int) -> list[Tensor]:
    return ctx.emit_all(op.roi_pool(x, rois, size, scale))


@converts("torchvision::ps_roi_align")
def ps_roi_align(ctx: Context, x: Tensor, rois: Tensor, scale: float, *rest: int) -> list[Tensor]:
    return [op.ps_roi_align(x, rois, rest[:2], scale, rest[2]), None]


@converts("torchvision::ps_roi_pool")
def ps_roi_pool(ctx: Context, x: Tensor, rois: Tensor, scale: float, *size: int) -> list[Tensor]:
    return [op.ps_roi_pool(x, rois, size, scale), None]


@converts("torchvision::nms")
def nms(ctx: Context, boxes: Tensor, scores: Tensor, threshold: float) -> Tensor:
    return batched_nms(ctx, boxes, scores, None, threshold)


@converts("topi_ext::batched_nms")
def batched_nms(
    ctx: Context,
    boxes: Tensor,
    scores: Tensor,
    classes: Tensor | None,
    threshold: float,
    limit: int | None = None,
) -> Tensor:
    padded, count = ctx.emit_all(op.batched_nms(boxes, scores, classes, threshold, limit))
    return movement.strided_slice(padded, 0, 0, *ctx.read_sizes(count))
