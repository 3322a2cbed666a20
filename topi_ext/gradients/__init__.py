"""Gradients, each named for its operator and the argument that it is taken for.

`grad` is the gradient of the operator's result. `im2col` and `col2im` are each other's gradient,
and that of `reindex` is `reindex_reduce` with "add".
"""

from topi_ext.gradients.convolution import conv_bias, conv_input, conv_weight
from topi_ext.gradients.deformable import deform_conv2d_data, deform_conv2d_weight
from topi_ext.gradients.meta import reindex_reduce_input
from topi_ext.gradients.roi import roi_align_input, roi_pool_input

__all__ = [
    "conv_bias",
    "conv_input",
    "conv_weight",
    "deform_conv2d_data",
    "deform_conv2d_weight",
    "reindex_reduce_input",
    "roi_align_input",
    "roi_pool_input",
]
