"""What each operator computes, as `te.compute`. Arguments follow PyTorch and torchvision."""

from topi_ext import gradients
from topi_ext.columns import col2im, im2col
from topi_ext.convolution import conv2d
from topi_ext.deformable import deform_conv2d
from topi_ext.meta import broadcast, reindex, reindex_reduce
from topi_ext.product import linear
from topi_ext.roi import ps_roi_align, roi_align
from topi_ext.roi_pooling import ps_roi_pool, roi_pool
from topi_ext.sampling import grid_sample
from topi_ext.suppression import batched_nms, box_iou, nms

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
