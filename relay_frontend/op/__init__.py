"""Our operators, to emit on a Relax `BlockBuilder`. Arguments are as in `topi_ext`."""

import importlib
from typing import Any

from relay_frontend.op import gradients
from relay_frontend.op.convolution import col2im, conv2d, deform_conv2d, im2col
from relay_frontend.op.detection import (
    batched_nms,
    box_iou,
    nms,
    ps_roi_align,
    ps_roi_pool,
    roi_align,
    roi_pool,
)
from relay_frontend.op.indexing import broadcast, reindex, reindex_reduce
from relay_frontend.op.matmul import linear
from relay_frontend.op.sampling import grid_sample

__all__ = [
    "batched_nms",
    "box_iou",
    "broadcast",
    "col2im",
    "conv2d",
    "deform_conv2d",
    "get",
    "gradients",
    "grid_sample",
    "im2col",
    "linear",
    "nms",
    "ps_roi_align",
    "ps_roi_pool",
    "reindex",
    "reindex_reduce",
    "roi_align",
    "roi_pool",
]


def __getattr__(name: str) -> Any:
    """Relay also had its operators here, as `relay.op.nn.conv2d` and `relay.op.add`."""
    if name == "get":
        return importlib.import_module("relay_frontend.autotvm.named_operators").get
    relay = importlib.import_module("relay_frontend")
    if name in relay.__all__:
        value = getattr(relay, name)
        home = getattr(value, "__module__", "")
        if name in ("image", "nn", "vision") or home.startswith("relay_frontend.expr."):
            return value
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
