"""What each operator computes, as `te.compute`. Arguments follow PyTorch and torchvision."""

from topi_ext.columns import im2col
from topi_ext.convolution import conv2d
from topi_ext.product import linear
from topi_ext.roi import roi_align

__all__ = ["conv2d", "im2col", "linear", "roi_align"]
