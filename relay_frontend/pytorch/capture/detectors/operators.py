"""The parts of a detector that export cannot trace, each as one operator with a converter.

On real tensors they run torchvision's own code, which is what `verify` compares ours with.
"""

import importlib
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.library import custom_op, get_ctx


def _torchvision(module: str) -> Any:
    return importlib.import_module(f"torchvision.{module}")


@custom_op("topi_ext::batched_nms", mutates_args=())
def batched_nms(
    boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float, limit: int | None = None
) -> Tensor:
    """The first `limit` of those that torchvision keeps."""
    kept = _torchvision("ops.boxes")._batched_nms_vanilla(boxes, scores, idxs, iou_threshold)
    return torch.clone(kept[:limit])


@batched_nms.register_fake
def _(boxes: Tensor, *_: Any) -> Tensor:
    return boxes.new_empty(get_ctx().new_dynamic_size(), dtype=torch.int64)


def shifted_nms(
    boxes: Tensor, scores: Tensor, idxs: Tensor, threshold: float, limit: int | None, shifts: Any
) -> Tensor:
    """If it `shifts`, torchvision moves each class aside and suppresses all boxes together.

    That rounds them, and lets classes meet where a coordinate is negative.
    """
    largest = F.pad(boxes.flatten(), (0, 1), value=-torch.inf).max()
    # One NaN would spread to every box, and none would be suppressed.
    shifts = torch.full_like(largest, shifts, dtype=torch.bool) & (largest < torch.inf)
    moved = torch.where(shifts, boxes + (idxs.to(boxes) * (largest + 1))[:, None], boxes)
    may_meet = shifts & (boxes < 0).any()
    kept: Tensor = batched_nms(moved, scores, idxs * ~may_meet, threshold, limit)
    return kept


def torchvisions_batched_nms(boxes: Tensor, scores: Tensor, idxs: Tensor, threshold: float) -> Any:
    most_shifted = 1000 if boxes.device.type == "cpu" else 25_000  # boxes; torchvision's choice
    return shifted_nms(boxes, scores, idxs, threshold, None, boxes.shape[0] <= most_shifted)


@custom_op("topi_ext::named_size", mutates_args=())
def named_size(like: Tensor, size: int) -> int:
    """A positive size under a new name, so that its formula stays out of all later shapes."""
    return size


@named_size.register_fake
def _(*_: Any) -> Any:
    return get_ctx().new_dynamic_size(min=1)


@custom_op("topi_ext::resize_image", mutates_args=())
def resize_image(image: Tensor, height: int, width: int) -> Tensor:
    """Of one image, or of a batch."""
    resized = F.interpolate(_as_batch(image), (height, width), mode="bilinear")
    return resized.reshape(*image.shape[:-2], height, width).clone()


@resize_image.register_fake
def _(image: Tensor, height: int, width: int) -> Tensor:
    return image.new_empty(*image.shape[:-2], height, width)


@custom_op("topi_ext::padded_batch", mutates_args=())
def padded_batch(images: Sequence[Tensor], height: int, width: int) -> Tensor:
    """Each of `images` is one image, or a batch."""
    padded = (F.pad(x, (0, width - x.shape[-1], 0, height - x.shape[-2])) for x in images)
    return torch.cat(list(map(_as_batch, padded)))


@padded_batch.register_fake
def _(images: Sequence[Tensor], height: int, width: int) -> Tensor:
    count = sum(x.shape[0] if x.dim() == 4 else 1 for x in images)
    return images[0].new_empty(count, images[0].shape[-3], height, width)


def _as_batch(image: Tensor) -> Tensor:
    return image if image.dim() == 4 else image[None]


@custom_op("topi_ext::multi_scale_roi_align", mutates_args=())
def multi_scale_roi_align(
    maps: Sequence[Tensor],
    rois: Tensor,
    levels: Tensor,
    size: Sequence[int],
    scales: Sequence[float],
    sampling_ratio: int,
) -> Tensor:
    result = maps[0].new_zeros(len(rois), maps[0].shape[1], *size)
    for level, (features, scale) in enumerate(zip(maps, scales, strict=True)):
        own = levels == level
        result[own] = _torchvision("ops").roi_align(
            features, rois[own], size, scale, sampling_ratio
        )
    return result


@multi_scale_roi_align.register_fake
def _(
    maps: Sequence[Tensor], rois: Tensor, _levels: Tensor, size: Sequence[int], *_: Any
) -> Tensor:
    return maps[0].new_empty(rois.shape[0], maps[0].shape[1], *size)


@custom_op("topi_ext::paste_masks", mutates_args=())
def paste_masks(masks: Tensor, boxes: Tensor, height: int, width: int, padding: int) -> Tensor:
    paste = _torchvision("models.detection.roi_heads").paste_masks_in_image
    return torch.clone(paste(masks, boxes, (height, width), padding))


@paste_masks.register_fake
def _(masks: Tensor, _boxes: Tensor, height: int, width: int, _padding: int) -> Tensor:
    return masks.new_empty(masks.shape[0], 1, height, width)


@custom_op("topi_ext::keypoints", mutates_args=())
def keypoints(maps: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
    points, scores = _torchvision("models.detection.roi_heads").heatmaps_to_keypoints(maps, boxes)
    return points.contiguous(), scores


@keypoints.register_fake
def _(maps: Tensor, _boxes: Tensor) -> tuple[Tensor, Tensor]:
    return maps.new_empty(*maps.shape[:2], 3), maps.new_empty(maps.shape[:2])
