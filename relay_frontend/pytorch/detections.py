"""Detections compared as sets, since near ties may swap, or fall either side of a threshold."""

from collections.abc import Mapping
from typing import Any

import torch

LEAST_SHARE = 0.95
_LIMITS = {"boxes": 0.1, "scores": 1e-3, "labels": 0, "masks": 1e-2, "keypoints_scores": 1e-2}


def share_found(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> float:
    """The share of an image's detections that the other side has too, whichever has more."""
    ours, theirs = (
        {name: torch.as_tensor(v) for name, v in side.items()} for side in (ours, theirs)
    )
    shapes = [{name: (v.shape[1:], v.dtype) for name, v in side.items()} for side in (ours, theirs)]
    if shapes[0] != shapes[1]:
        return 0.0

    def agree(i: int, j: int) -> bool:
        limits = ((name, _LIMITS.get(name, _LIMITS["boxes"])) for name in theirs)
        return all(_gap(ours[name][i], theirs[name][j]) <= limit for name, limit in limits)

    distances = (ours["boxes"][:, None] - theirs["boxes"]).abs().amax(2)
    unused, found = set(range(len(distances))), 0
    for j, column in enumerate(distances.T):
        near = (column <= _LIMITS["boxes"]).nonzero()[:, 0].tolist()
        if (twin := next((i for i in near if i in unused and agree(i, j)), None)) is not None:
            unused.remove(twin)
            found += 1
    return found / max(distances.shape) if max(distances.shape) else 1.0


def _gap(ours: torch.Tensor, theirs: torch.Tensor) -> float:
    return float((ours.double() - theirs.double()).abs().max()) if ours.numel() else 0.0
