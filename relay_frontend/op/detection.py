"""Graph operators over boxes."""

import topi_ext
from relay_frontend.op.kinds import Kind
from relay_frontend.op.layouts import image_to_image
from relay_frontend.op.registry import register

roi_align = register(topi_ext.roi_align, Kind.ANCHOR, image_to_image)
roi_pool = register(topi_ext.roi_pool, Kind.ANCHOR, image_to_image)
ps_roi_align = register(topi_ext.ps_roi_align, Kind.ANCHOR)
ps_roi_pool = register(topi_ext.ps_roi_pool, Kind.ANCHOR)
box_iou = register(topi_ext.box_iou, Kind.GATHER)
nms = register(topi_ext.nms, Kind.ANCHOR)
batched_nms = register(topi_ext.batched_nms, Kind.ANCHOR)
