"""Stand-ins that choose among boxes. Unlike torchvision's, they decode only those still in play."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torchvision.ops import clip_boxes_to_image

from relay_frontend.pytorch.capture.detectors import operators

LEAST_DETECTION = 1e-2  # pixels on a side


def decode(self: Any, rel_codes: Tensor, boxes: Sequence[Tensor]) -> Any:
    """Without torchvision's test for there being no boxes."""
    return self.decode_single(rel_codes.flatten(1), torch.cat(list(boxes))).unflatten(1, (-1, 4))


def cast_anchors(self: Any, dtype: torch.dtype, device: torch.device) -> None:
    """torchvision assigns them in every call, which would look like state."""
    if any((cell.dtype, cell.device) != (dtype, device) for cell in self.cell_anchors):
        self.cell_anchors = [cell.to(dtype=dtype, device=device) for cell in self.cell_anchors]


def top_count(input: Tensor, orig_kval: int, axis: int) -> Any:
    return torch.sym_min(orig_kval, input.size(axis))


def propose(self: Any, images: Any, features: dict[str, Tensor], targets: Any = None) -> Any:
    maps = list(features.values())
    levels = list(zip(*self.head(maps)))
    proposals = []
    for image, anchors in enumerate(self.anchor_generator(images, maps)):
        best = []
        start = 0
        for level, (objectness, deltas) in enumerate(levels):
            logits = objectness[image].permute(1, 2, 0).flatten()
            top, places = logits.topk(top_count(logits, self.pre_nms_top_n(), 0))
            codes = deltas[image].permute(1, 2, 0).reshape(-1, 4)[places]
            best.append((top, codes, places + start, torch.full_like(places, level)))
            start += logits.shape[0]
        logits, codes, places, groups = map(torch.cat, zip(*best))
        boxes = decoded(self, codes, anchors[places], images.image_sizes[image])
        scores = logits.sigmoid()
        is_fit = is_at_least(boxes, self.min_size) & (scores >= self.score_thresh)
        found = _where(is_fit, boxes, scores, groups)
        proposals.append(_suppressed(*found, self.nms_thresh, self.post_nms_top_n())[0])
    return proposals, {}


def detect_in_regions(
    self: Any,
    class_logits: Tensor,
    box_regression: Tensor,
    proposals: list[Tensor],
    image_shapes: Any,
) -> Any:
    counts = [regions.shape[0] for regions in proposals]
    results = []
    heads = (
        class_logits.softmax(-1).split(counts),
        box_regression.unflatten(1, (-1, 4)).split(counts),
    )
    for scores, codes, regions, size in zip(*heads, proposals, image_shapes):
        places, labels = torch.where(scores[:, 1:] > self.score_thresh)
        labels = labels + 1
        boxes = decoded(self, codes[places, labels], regions[places], size)
        found = _where(is_at_least(boxes, LEAST_DETECTION), boxes, scores[places, labels], labels)
        results.append(_suppressed(*found, self.nms_thresh, self.detections_per_img))
    return tuple(map(list, zip(*results)))


def detect_in_one_shot(
    self: Any, head_outputs: dict[str, Tensor], image_anchors: list[Tensor], image_shapes: Any
) -> list[dict[str, Tensor]]:
    heads = head_outputs["cls_logits"].softmax(-1), head_outputs["bbox_regression"]
    results = []
    for scores, codes, anchors, size in zip(*heads, image_anchors, image_shapes):
        by_class = torch.where(scores > self.score_thresh, scores, -torch.inf).T[1:]
        top, places = by_class.topk(top_count(by_class, self.topk_candidates, 1))
        labels, ranks = torch.where(top > self.score_thresh)
        places = places[labels, ranks]
        found = decoded(self, codes[places], anchors[places], size), top[labels, ranks], labels + 1
        kept = _suppressed(*found, self.nms_thresh, self.detections_per_img)
        results.append(dict(zip(("boxes", "scores", "labels"), kept)))
    return results


def decoded(owner: Any, codes: Tensor, anchors: Tensor, size: Any) -> Any:
    return clip_boxes_to_image(owner.box_coder.decode_single(codes, anchors), size)


def is_at_least(boxes: Tensor, side: float) -> Tensor:
    return (boxes[:, 2] - boxes[:, 0] >= side) & (boxes[:, 3] - boxes[:, 1] >= side)


def _where(mask: Tensor, *columns: Tensor) -> list[Tensor]:
    (places,) = torch.where(mask)
    return [column[places] for column in columns]


def _suppressed(*arguments: Any) -> list[Tensor]:
    """The boxes, scores and classes that `batched_nms` keeps of its first three arguments."""
    kept = operators.batched_nms(*arguments)
    return [column[kept] for column in arguments[:3]]
