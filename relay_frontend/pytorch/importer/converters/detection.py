"""torchvision's operators on boxes, and those that its detectors are captured with."""

from collections.abc import Sequence
from typing import Any

from relay_frontend.importing.tensors import (
    Tensor,
    rank_of,
    shape_of,
)
from relay_frontend.importing.windows import (
    batched,
)
from relay_frontend.op import detection as op
from relay_frontend.op import movement, sampling
from relay_frontend.pytorch.importer.converters.interface import Context, converts
from topi_ext.language.sizes import Size


@converts("torchvision::roi_align", "topi_ext::roi_align")
def roi_align(ctx: Context, x: Tensor, rois: Tensor, scale: float, *rest: Any) -> Tensor:
    return op.roi_align(x, rois, rest[:2], scale, *rest[2:])


@converts("torchvision::roi_pool", "topi_ext::roi_pool")
def roi_pool(ctx: Context, x: Tensor, rois: Tensor, scale: float, *size: int) -> list[Tensor]:
    return ctx.emit_all(op.roi_pool(x, rois, size, scale))


@converts("torchvision::ps_roi_align")
def ps_roi_align(ctx: Context, x: Tensor, rois: Tensor, scale: float, *rest: int) -> list[Tensor]:
    return [op.ps_roi_align(x, rois, rest[:2], scale, rest[2]), None]


@converts("torchvision::ps_roi_pool")
def ps_roi_pool(ctx: Context, x: Tensor, rois: Tensor, scale: float, *size: int) -> list[Tensor]:
    return [op.ps_roi_pool(x, rois, size, scale), None]


@converts("torchvision::nms", "topi_ext::nms")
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


@converts("topi_ext::named_size")
def named_size(ctx: Context, _like: Tensor, size: Size) -> Size:
    return ctx.read_sizes(ctx.full((1,), size, "int64"))[0]


@converts("topi_ext::resize_image")
def resize_image(ctx: Context, image: Tensor, *size: Size) -> Tensor:
    return sampling.resize(image, (rank_of(image) - 2, rank_of(image) - 1), size, "linear")


@converts("topi_ext::padded_batch")
def padded_batch(ctx: Context, images: Sequence[Tensor], *size: Size) -> Tensor:
    def padded(image: Tensor) -> Tensor:
        after = [ctx.simplify(new - old) for new, old in zip(size, shape_of(image)[-2:])]
        return ctx.emit(movement.pad(batched(ctx, image), (0, 0, 0, 0), (0, 0, *after)))

    parts = list(map(padded, images))
    return movement.concat(*parts, axis=0) if parts[1:] else parts[0]


@converts("topi_ext::multi_scale_roi_align")
def multi_scale_roi_align(
    ctx: Context, maps: Sequence[Tensor], rois: Tensor, levels: Tensor, *rest: Any
) -> Tensor:
    options = dict(zip(("output_size", "scales", "sampling_ratio"), rest, strict=True))
    return op.multi_scale_roi_align(rois, levels, *maps, **options)


converts("topi_ext::paste_masks")(lambda ctx, *arguments: op.paste_masks(*arguments))
converts("topi_ext::keypoints")(lambda ctx, maps, boxes: op.keypoints(maps, boxes))
