"""What each operator computes, as `te.compute`. Arguments follow PyTorch and torchvision."""

from topi_ext import gradients
from topi_ext.detection.nms import batched_nms, box_iou, nms
from topi_ext.detection.roi_align import ps_roi_align, roi_align
from topi_ext.detection.roi_pool import ps_roi_pool, roi_pool
from topi_ext.nn.columns import col2im, im2col
from topi_ext.nn.convolution import conv2d
from topi_ext.nn.deformable import deform_conv2d
from topi_ext.nn.sampling import grid_sample
from topi_ext.tensor.matmul import linear
from topi_ext.tensor.meta import broadcast, reindex, reindex_reduce

__all__ = [
    "batched_nms",
    "box_iou",
    "broadcast",
    "col2im",
    "conv2d",
    "deform_conv2d",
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
