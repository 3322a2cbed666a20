"""Graph operators over boxes."""

from collections.abc import Sequence

import topi_ext
from relay_frontend.op.kinds import Kind
from relay_frontend.op.layouts import (
    Choice,
    Held,
    Options,
    as_it_lies,
    channels_last,
    image_to_image,
)
from relay_frontend.op.registry import register
from topi_ext.detection import heads


def _maps_channels_last(inputs: Sequence[Held], options: Options) -> Choice:
    """For operators whose inputs of rank 4 are images, and whose results are if they have it."""
    order = channels_last(4)
    orders = [order if len(held.shape) == 4 else None for held in inputs]
    return Choice(
        orders, {**options, "layout": "NHWC"}, order if "output_size" in options else None
    )


roi_align = register(topi_ext.roi_align, Kind.ANCHOR, as_it_lies)
roi_pool = register(topi_ext.roi_pool, Kind.ANCHOR, image_to_image)
ps_roi_align = register(topi_ext.ps_roi_align, Kind.ANCHOR)
ps_roi_pool = register(topi_ext.ps_roi_pool, Kind.ANCHOR)
box_iou = register(topi_ext.box_iou, Kind.GATHER)
nms = register(topi_ext.nms, Kind.ANCHOR)
batched_nms = register(topi_ext.batched_nms, Kind.ANCHOR)
multi_scale_roi_align = register(heads.multi_scale_roi_align, Kind.ANCHOR, _maps_channels_last)
paste_masks = register(heads.paste_masks, Kind.ANCHOR)
keypoints = register(heads.keypoints, Kind.ANCHOR, _maps_channels_last)
