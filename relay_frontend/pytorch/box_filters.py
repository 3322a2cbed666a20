"""torchvision's `batched_nms` as one operator: its own code loops over the classes in the data."""

import contextlib
import sys
from collections.abc import Iterator

import torch
from torch import Tensor


@torch.library.custom_op("topi_ext::batched_nms", mutates_args=())
def batched_nms(
    boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float, limit: int | None = None
) -> Tensor:
    """The first `limit` of what torchvision's keeps."""
    by_class = sys.modules["torchvision.ops.boxes"]._batched_nms_vanilla
    kept: Tensor = by_class(boxes, scores, idxs, iou_threshold)[:limit].clone()
    return kept


@batched_nms.register_fake
def _(boxes: Tensor, *_: object) -> Tensor:
    return boxes.new_empty(torch.library.get_ctx().new_dynamic_size(), dtype=torch.int64)


def _as_operator(boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float) -> Tensor:
    return torch.ops.topi_ext.batched_nms(boxes, scores, idxs, iou_threshold)  # type: ignore[no-any-return]


@contextlib.contextmanager
def whole_batched_nms() -> Iterator[None]:
    """The function's code is swapped, since a model may have imported it under any name."""
    module = sys.modules.get("torchvision.ops.boxes")
    if module is None:
        yield
        return
    code, module.batched_nms.__code__ = module.batched_nms.__code__, _as_operator.__code__
    try:
        yield
    finally:
        module.batched_nms.__code__ = code
