"""Put the stand-ins in torchvision for as long as a capture takes."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
import torchvision
from packaging.version import Version
from torchvision.models.detection import (
    _utils,
    anchor_utils,
    fcos,
    generalized_rcnn,
    retinanet,
    roi_heads,
    rpn,
    ssd,
    transform,
)
from torchvision.ops import boxes, poolers

from relay_frontend.pytorch.capture.detectors import batches, candidates, images, operators
from relay_frontend.pytorch.capture.transforms import traceable_transforms
from relay_frontend.pytorch.internals import FakeImplCtx, has_hooks

_OLDEST, _NEWEST = (0, 24), (0, 29)  # the releases whose code the stand-ins were written from
_SKIPPED_IN_A_BATCH = {  # by the attributes that lead to each part
    "": ("postprocess_detections", "eager_outputs"),
    "transform": ("forward", "normalize", "resize", "batch_images", "max_by_axis", "postprocess"),
    "rpn": ("forward", "filter_proposals", "_get_top_n_idx"),
    "rpn box_coder": ("decode",),
    "roi_heads": ("forward", "postprocess_detections"),
    "roi_heads box_coder": ("decode",),
    **{f"roi_heads {head}_roi_pool": ("forward",) for head in ("box", "mask", "keypoint")},
}
_one_capture_at_a_time = threading.RLock()


@contextlib.contextmanager
def traceable_detectors() -> Iterator[None]:
    """Other threads still run torchvision's own code."""
    if not _OLDEST <= Version(torchvision.__version__).release[:2] <= _NEWEST:
        with mock.patch.object(transform.GeneralizedRCNNTransform, "forward", _refuse_version):
            yield
        return
    with _one_capture_at_a_time, contextlib.ExitStack() as stack:
        stack.enter_context(traceable_transforms())
        for owner, name, stand_in in _swaps():
            swapped = _on_this_thread(stand_in, getattr(owner, name))
            stack.enter_context(mock.patch.object(owner, name, swapped))
        # Its code is swapped, and not its name, since a model may have imported it as any other.
        stack.callback(setattr, boxes.batched_nms, "__code__", boxes.batched_nms.__code__)
        boxes.batched_nms.__code__ = _batched_nms.__code__
        yield


def _swaps() -> list[tuple[Any, str, Callable[..., Any]]]:
    proposer = rpn.RegionProposalNetwork
    resizer = transform.GeneralizedRCNNTransform
    return [
        (transform, "_resize_image_and_masks", images.resize),
        (transform, "paste_masks_in_image", images.paste_masks),
        (poolers.MultiScaleRoIAlign, "forward", images.pool_levels),
        (roi_heads, "heatmaps_to_keypoints", operators.keypoints),
        (anchor_utils.AnchorGenerator, "set_cell_anchors", candidates.cast_anchors),
        (_utils, "_topk_min", candidates.top_count),
        (_utils.BoxCoder, "decode", candidates.decode),
        _if_stock(resizer, "batch_images", images.batch_images, "max_by_axis"),
        _if_stock(proposer, "forward", candidates.propose, "filter_proposals", "_get_top_n_idx"),
        _if_stock(roi_heads.RoIHeads, "postprocess_detections", candidates.detect_in_regions),
        (ssd.SSD, "postprocess_detections", candidates.detect_in_one_shot),
        _on_any_batch(generalized_rcnn.GeneralizedRCNN, batches.detect_in_regions),
        _on_any_batch(retinanet.RetinaNet, batches.detect_by_level),
        _on_any_batch(fcos.FCOS, batches.detect_by_level),
        _on_any_batch(ssd.SSD, batches.detect_by_class),
        # torchvision's `nms` would tell export that it keeps at least 2 boxes.
        (FakeImplCtx, "create_unbacked_symint", FakeImplCtx.new_dynamic_size),
    ]


def _on_this_thread(stand_in: Callable[..., Any], original: Callable[..., Any]) -> Any:
    capturing = threading.get_ident()

    @functools.wraps(original)
    def either(*args: Any, **kwargs: Any) -> Any:
        return (stand_in if threading.get_ident() == capturing else original)(*args, **kwargs)

    return either


def _if_stock(
    owner: type, name: str, stand_in: Callable[..., Any], *skipped: str
) -> tuple[Any, str, Callable[..., Any]]:
    """torchvision's own code runs if the user has replaced a method that the stand-in skips."""
    original = getattr(owner, name)

    def either(self: Any, *args: Any, **kwargs: Any) -> Any:
        methods = [(self, owner, method) for method in skipped]
        if hasattr(self, "box_coder"):
            methods += [(self.box_coder, _utils.BoxCoder, m) for m in ("decode", "decode_single")]
        is_stock = all(
            getattr(getattr(part, method, None), "__func__", None) is getattr(kind, method)
            for part, kind, method in methods
        )
        return (stand_in if is_stock and not self.training else original)(self, *args, **kwargs)

    return owner, name, either


def _on_any_batch(owner: Any, stand_in: Callable[..., Any]) -> tuple[Any, str, Callable[..., Any]]:
    """torchvision's own `forward` takes a list, or a batch of a fixed size."""
    original = owner.forward

    def either(self: Any, images: Any, targets: Any = None) -> Any:
        is_batch = isinstance(images, torch.Tensor) and images.dim() == 4
        if not is_batch or isinstance(images.shape[0], int) or self.training:
            return original(self, images, targets)
        if changed := next(_changes_to_skipped_parts(self), None):
            raise ValueError(
                f"a dynamic batch needs torchvision's own {changed}, which this detector has "
                "changed or hooked; fix the number of images"
            )
        return stand_in(self, images)

    return owner, "forward", either


def _changes_to_skipped_parts(detector: Any) -> Iterator[str]:
    """The user's code among what `batches` does not call, or calls with all images as one."""
    for path, methods in _SKIPPED_IN_A_BATCH.items():
        part = functools.reduce(lambda x, name: getattr(x, name, None), path.split(), detector)
        for name in (name for name in methods if hasattr(part, name)):
            owner = next((kind for kind in type(part).__mro__ if name in vars(kind)), object)
            is_stock = owner.__module__.startswith("torchvision.") and name not in vars(part)
            if not is_stock or (name == "forward" and has_hooks(part)):
                yield ".".join([*path.split(), name])


def _batched_nms(boxes: Any, scores: Any, idxs: Any, iou_threshold: float) -> Any:
    """It runs with the globals of torchvision's module."""
    from relay_frontend.pytorch.capture.detectors.operators import torchvisions_batched_nms

    return torchvisions_batched_nms(boxes, scores, idxs, iou_threshold)


def _refuse_version(*_: Any, **__: Any) -> None:
    supported = " to ".join(".".join(map(str, release)) for release in (_OLDEST, _NEWEST))
    raise ValueError(
        f"detectors need torchvision {supported}, but this is {torchvision.__version__}"
    )
