"""A detector on any number of images of one size, with no loop over them.

Each box carries the number of its image. To torchvision's own layers, all the boxes then look like
those of one image.
"""

from collections import OrderedDict
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torchvision.models.detection import roi_heads
from torchvision.models.detection.image_list import ImageList
from torchvision.ops import clip_boxes_to_image

from relay_frontend.pytorch.capture.detectors import candidates, images, operators
from relay_frontend.runtime.structure import PerImage


class _Boxes(NamedTuple):
    boxes: Tensor
    scores: Tensor
    labels: Tensor
    owners: Tensor  # the number of each one's image

    def at(self, places: Tensor) -> "_Boxes":
        return _Boxes(*(column[places] for column in self))

    def where(self, mask: Tensor) -> "_Boxes":
        return self.at(torch.where(mask)[0])


def detect_in_regions(model: Any, batch: Tensor) -> PerImage:
    """Faster, Mask and Keypoint R-CNN."""
    prepared, features = _features(model, batch)
    heads = model.roi_heads
    sizes = prepared.image_sizes
    regions = _proposals(model.rpn, prepared, list(features.values()))

    def pooled(pooler: Any, some: _Boxes) -> Tensor:
        rois = torch.cat([some.owners[:, None].to(some.boxes.dtype), some.boxes], 1)
        return images.pool_regions(pooler, features, rois, [some.boxes], sizes)

    logits, codes = heads.box_predictor(heads.box_head(pooled(heads.box_roi_pool, regions)))
    scores = logits.softmax(-1)
    places, labels = torch.where(scores[:, 1:] > heads.score_thresh)
    labels = labels + 1
    codes = codes.unflatten(1, (-1, 4))[places, labels]
    boxes = candidates.decoded(heads, codes, regions.boxes[places], sizes[0])
    found = _Boxes(boxes, scores[places, labels], labels, regions.owners[places])
    found = found.where(candidates.is_at_least(boxes, candidates.LEAST_DETECTION))
    found, counts = _suppressed(found, batch, heads.nms_thresh, heads.detections_per_img)
    result = {"boxes": found.boxes, "labels": found.labels, "scores": found.scores}
    if heads.has_mask():
        logits = heads.mask_predictor(heads.mask_head(pooled(heads.mask_roi_pool, found)))
        (result["masks"],) = roi_heads.maskrcnn_inference(logits, [found.labels])
    if heads.has_keypoint():
        maps = heads.keypoint_predictor(heads.keypoint_head(pooled(heads.keypoint_roi_pool, found)))
        result["keypoints"], result["keypoints_scores"] = operators.keypoints(maps, found.boxes)
    return _in_the_originals(model, batch, prepared, result, counts)


def detect_by_level(model: Any, batch: Tensor) -> PerImage:
    """RetinaNet and FCOS, which keep the best candidates of each level."""
    prepared, features = _features(model, batch)
    maps = list(features.values())
    outputs = model.head(maps)
    (anchors,) = model.anchor_generator(prepared, maps)
    classes = outputs["cls_logits"].shape[2]
    pixels = [level.shape[2] * level.shape[3] for level in maps]
    per_pixel = outputs["cls_logits"].shape[1] // sum(pixels)
    lengths = [count * per_pixel for count in pixels]
    levels = {name: output.split(lengths, 1) for name, output in outputs.items()}
    best = []
    for level, logits in enumerate(levels["cls_logits"]):
        scores = logits.sigmoid()
        if "bbox_ctrness" in levels:
            scores = (scores * levels["bbox_ctrness"][level].sigmoid()).sqrt()
        top, places = _best(scores.flatten(1), model)
        best.append((top, places // classes + sum(lengths[:level]), places % classes))
    top, places, labels = (torch.cat(parts, 1) for parts in zip(*best))
    chosen = torch.where(top > model.score_thresh)
    owners, places = chosen[0], places[chosen]
    decode = getattr(model.box_coder, "decode_single", model.box_coder.decode)
    boxes = decode(outputs["bbox_regression"][owners, places], anchors[places])
    boxes = clip_boxes_to_image(boxes, prepared.image_sizes[0])
    return _finished(model, batch, prepared, _Boxes(boxes, top[chosen], labels[chosen], owners))


def detect_by_class(model: Any, batch: Tensor) -> PerImage:
    """SSD and SSDlite, which keep the best candidates of each class."""
    prepared, features = _features(model, batch)
    maps = list(features.values())
    outputs = model.head(maps)
    (anchors,) = model.anchor_generator(prepared, maps)
    top, places = _best(outputs["cls_logits"].softmax(-1).transpose(1, 2)[:, 1:], model)
    chosen = torch.where(top > model.score_thresh)
    owners, places = chosen[0], places[chosen]
    codes = outputs["bbox_regression"][owners, places]
    boxes = candidates.decoded(model, codes, anchors[places], prepared.image_sizes[0])
    return _finished(model, batch, prepared, _Boxes(boxes, top[chosen], chosen[1] + 1, owners))


def _features(model: Any, batch: Tensor) -> tuple[ImageList, dict[str, Tensor]]:
    """The list has one size, which stands for every image's."""
    transform = model.transform
    resized, _ = transform.resize(transform.normalize(batch), None)
    padded = transform.batch_images([resized], transform.size_divisible)
    features = model.backbone(padded)
    features = OrderedDict({"0": features}) if isinstance(features, Tensor) else features
    return ImageList(padded, [tuple(resized.shape[-2:])]), features


def _proposals(rpn: Any, prepared: ImageList, maps: list[Tensor]) -> _Boxes:
    (anchors,) = rpn.anchor_generator(prepared, maps)
    best = []
    start = 0
    for level, (objectness, deltas) in enumerate(zip(*rpn.head(maps))):
        logits = objectness.permute(0, 2, 3, 1).flatten(1)
        top, places = logits.topk(candidates.top_count(logits, rpn.pre_nms_top_n(), 1))
        owners = torch.arange(top.shape[0], device=top.device)[:, None].expand_as(places)
        codes = deltas.permute(0, 2, 3, 1).reshape(*logits.shape, 4)[owners, places]
        best.append((top, codes, places + start, torch.full_like(places, level), owners))
        start += logits.shape[1]
    logits, codes, places, levels, owners = (torch.cat(p, 1).flatten(0, 1) for p in zip(*best))
    boxes = candidates.decoded(rpn, codes, anchors[places], prepared.image_sizes[0])
    found = _Boxes(boxes, logits.sigmoid(), levels, owners)
    is_fit = candidates.is_at_least(boxes, rpn.min_size) & (found.scores >= rpn.score_thresh)
    return _suppressed(found.where(is_fit), maps[0], rpn.nms_thresh, rpn.post_nms_top_n())[0]


def _best(scores: Tensor, model: Any) -> Any:
    """Along the last axis. Too low a score, or NaN, takes no other's place."""
    scores = torch.where(scores > model.score_thresh, scores, -torch.inf)
    return scores.topk(candidates.top_count(scores, model.topk_candidates, -1))


def _suppressed(found: _Boxes, batch: Tensor, overlap: float, limit: int) -> tuple[_Boxes, Tensor]:
    """The best `limit` that NMS keeps of each image, image after image, and how many each has."""
    groups = found.labels * batch.shape[0] + found.owners
    kept = operators.batched_nms(found.boxes, found.scores, groups, overlap)
    owners, order = found.owners[kept].sort(stable=True)
    counts = owners.new_zeros(batch.shape[0]).index_add(0, owners, torch.ones_like(owners))
    starts = counts.cumsum(0) - counts
    ranks = torch.arange(owners.shape[0], device=owners.device) - starts[owners]
    return found.at(kept[order[torch.where(ranks < limit)]]), counts.clamp(max=limit)


def _finished(model: Any, batch: Tensor, prepared: ImageList, found: _Boxes) -> PerImage:
    found, counts = _suppressed(found, batch, model.nms_thresh, model.detections_per_img)
    result = {"boxes": found.boxes, "scores": found.scores, "labels": found.labels}
    return _in_the_originals(model, batch, prepared, result, counts)


def _in_the_originals(
    model: Any, batch: Tensor, prepared: ImageList, result: dict[str, Tensor], counts: Tensor
) -> PerImage:
    original = tuple(batch.shape[-2:])
    (result,) = model.transform.postprocess([result], prepared.image_sizes, [original])
    return PerImage(result, counts)
