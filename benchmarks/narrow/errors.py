"""How far a narrow result is from float32's."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree
from torchvision.ops import box_iou

from ..race import detects

_LEAST_OVERLAP = 0.5  # PASCAL VOC's, for two boxes to be one object


def of_outputs(outputs: list[np.ndarray], expected: Any) -> float:
    """That of the worst of the flat `outputs` or, for a detector, of the worst image."""
    leaves, tree = pytree.tree_flatten(expected)
    if detects(expected):
        return max(map(_share_changed, pytree.tree_unflatten(outputs, tree), expected))
    return float(np.max([relative(got, want.numpy()) for got, want in zip(outputs, leaves)]))


def relative(got: np.ndarray, want: np.ndarray) -> float:
    exact = want.astype(np.float64)
    return float(np.linalg.norm(got - exact) / np.linalg.norm(exact))


def _share_changed(got: Mapping[str, np.ndarray], want: Mapping[str, torch.Tensor]) -> float:
    """Of the longer list, those detections that the other side has nothing like."""
    overlaps = box_iou(torch.as_tensor(got["boxes"]), want["boxes"]) >= _LEAST_OVERLAP
    alike = overlaps & (torch.as_tensor(got["labels"])[:, None] == want["labels"])
    shared = min(int(alike.any(0).sum()), int(alike.any(1).sum()))
    longest = max(alike.shape)
    return 1 - shared / longest if longest else 0.0
