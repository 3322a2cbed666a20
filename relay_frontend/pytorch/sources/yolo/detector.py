"""What `predict` does around the network, in operators that compile."""

import math
from typing import Any
from unittest import mock

import torch
import torch.nn.functional as F
from torch import Tensor

from relay_frontend.pytorch.capture.detectors.operators import batched_nms
from relay_frontend.pytorch.sources.yolo.letterbox import (
    Placement,
    letterboxed,
    size_of,
    unpadded,
)
from relay_frontend.pytorch.sources.yolo.settings import Settings

TASKS = {  # by the class of the head
    **dict.fromkeys(("Detect", "v10Detect"), "detect"),
    **dict.fromkeys(("Segment", "Segment26"), "segment"),
    **dict.fromkeys(("Pose", "Pose26"), "pose"),
}
_LEAST_STRIDE = 32
_MOST_CANDIDATES = 30_000  # for NMS
_CLASS_SHIFT = 7680  # pixels that `predict` moves each class aside by, which rounds its boxes


def task_of(network: Any, name: str) -> str:
    head = type(network.model[-1]).__name__
    if head not in TASKS:
        raise unknown_head(head, name)
    first = next(layer for layer in network.modules() if isinstance(layer, torch.nn.Conv2d))
    if first.in_channels != 3:
        raise ValueError(f"{name} takes images of {first.in_channels} channels, but a frame has 3")
    return TASKS[head]


def unknown_head(head: str, name: str) -> ValueError:
    return ValueError(
        f"{name} ends in {head}, but ultralytics: is for boxes, masks and poses (Detect, Segment "
        f"and Pose); for the network alone, give relay.compile YOLO({name!r}).model.eval()"
    )


class Detector(torch.nn.Module):
    """From a frame to torchvision's dict of detections, in the frame's pixels."""

    def __init__(
        self, network: Any, task: str, settings: Settings, trained_size: Any, order: str
    ) -> None:
        super().__init__()
        self.network = network
        self.task = task
        self.settings = settings
        self.order = order
        head = network.model[-1]
        self.classes = head.nc
        self.strides = [int(stride) for stride in head.stride]
        self.stride = max(*self.strides, _LEAST_STRIDE)
        sizes = settings.imgsz or torch.as_tensor(trained_size).flatten().tolist()
        height, width = (math.ceil(sizes[axis] / self.stride) * self.stride for axis in (0, -1))
        self.limit = height, width
        if beyond := [label for label in settings.classes if label >= head.nc]:
            raise ValueError(f"classes has {beyond[0]}, but the model's are 0 to {head.nc - 1}")
        head.export = True  # it then returns nothing that only training reads
        head.shape = None  # the key of anchors that training cached
        head.max_det = settings.max_det
        head.agnostic_nms = settings.agnostic_nms

    def forward(self, frame: Tensor) -> dict[str, Tensor]:
        if frame.dtype != torch.uint8 or frame.dim() != 3 or frame.shape[2] != 3:
            raise ValueError(
                f"a frame is uint8 (height, width, 3), not {frame.dtype} {tuple(frame.shape)}"
            )
        if frame.shape[0] < 1 or frame.shape[1] < 1:
            raise ValueError(f"the frame is empty: {tuple(frame.shape)}")
        stride = self.stride if self.settings.rect else None
        canvas = letterboxed(frame, self.order, self.limit, stride)
        head = self.network.model[-1]
        with mock.patch.dict(vars(head)):  # so that it keeps no anchors for the next call
            outputs = self.network((canvas.float() / 255).permute(2, 0, 1)[None])
        rows, prototypes = outputs if self.task == "segment" else (outputs, None)
        select = self._best if getattr(head, "end2end", False) else self._suppressed
        boxes, scores, labels, extras = select(rows[0])

        place = Placement.filling(size_of(frame.shape[:2]), size_of(canvas.shape[:2]))
        boxes = place.in_frame(boxes.unflatten(1, (2, 2))).flatten(1)
        found = {"boxes": boxes, "labels": labels, "scores": scores}
        if self.task == "pose":
            points = extras.unflatten(1, head.kpt_shape)
            found["keypoints"] = torch.cat([place.in_frame(points[..., :2]), points[..., 2:]], 2)
        if prototypes is not None:
            found = _with_masks(found, extras, prototypes[0], frame.shape[:2])
        return found

    def _best(self, rows: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Each row has a box's corners, its score, its class, and what the task adds."""
        rows = rows[self._passing(rows[:, 4], rows[:, 5])]
        return rows[:, :4], rows[:, 4], rows[:, 5].long(), rows[:, 6:]

    def _suppressed(self, columns: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Each column has a box's centre and size, each class's score, and what the task adds."""
        settings = self.settings
        scores, labels = columns[4 : 4 + self.classes].max(0)
        places = self._passing(scores, labels)
        if sum(math.prod(self.limit) // stride**2 for stride in self.strides) > _MOST_CANDIDATES:
            ranks = scores[places].argsort(descending=True).argsort()
            places = places[ranks < _MOST_CANDIDATES]
        centres, sizes = columns[:4].T[places].split(2, 1)
        boxes = torch.cat([centres - sizes / 2, centres + sizes / 2], 1)
        groups = labels[places] * (not settings.agnostic_nms)
        shifted = boxes + groups[:, None].float() * _CLASS_SHIFT
        kept = batched_nms(shifted, scores[places], groups, settings.iou, settings.max_det)
        places = places[kept]
        return boxes[kept], scores[places], labels[places], columns[4 + self.classes :].T[places]

    def _passing(self, scores: Tensor, labels: Tensor) -> Tensor:
        passes = scores > self.settings.conf
        if self.settings.classes:
            passes = passes & (labels[:, None] == torch.tensor(self.settings.classes)).any(1)
        return passes.nonzero()[:, 0]


def _with_masks(
    found: dict[str, Tensor], mixes: Tensor, prototypes: Tensor, shape: Any
) -> dict[str, Tensor]:
    """Each mask is a mix of the prototypes, inside its box. An empty one drops its detection."""
    logits = (mixes @ prototypes.flatten(1)).unflatten(1, prototypes.shape[1:])
    logits = unpadded(logits, shape)[:, None]
    # Resizing twice costs less than storing and copying floats of the frame's size.
    is_set = (_resized(logits, shape) > 0) & _is_inside(found["boxes"], shape)
    kept = is_set.byte().amax((1, 2, 3)).nonzero()[:, 0]
    found = {name: values[kept] for name, values in found.items()}
    masks = _resized(logits[kept], shape).sigmoid()
    return found | {"masks": torch.where(_is_inside(found["boxes"], shape), masks, 0)}


def _resized(masks: Tensor, shape: Any) -> Any:
    return F.interpolate(masks, tuple(shape), mode="bilinear")


def _is_inside(boxes: Tensor, shape: Any) -> Tensor:
    left, top, right, bottom = boxes[:, :, None, None, None].unbind(1)
    rows = torch.arange(shape[0], dtype=torch.float32)[:, None]
    columns = torch.arange(shape[1], dtype=torch.float32)
    return ((rows >= top) & (rows < bottom)) & ((columns >= left) & (columns < right))
