"""Graph operators for gradients. Arguments are as in `topi_ext.gradients`."""

from relay_frontend.op.kinds import Kind
from relay_frontend.op.layouts import as_it_lies, image_to_image, images
from relay_frontend.op.registry import register
from topi_ext import gradients
from topi_ext.gradients import convolution, normalization, pooling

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

conv_input = register(gradients.conv_input, Kind.ANCHOR, image_to_image)
conv_weight = register(gradients.conv_weight, Kind.ANCHOR, images(0, 1, gives_image=False))
conv_bias = register(gradients.conv_bias, Kind.ANCHOR, images(0, gives_image=False))
mirrored = register(convolution.mirrored, Kind.GATHER)
deform_conv2d_data = register(gradients.deform_conv2d_data, Kind.ANCHOR, images(0, 1, 2, 4))
deform_conv2d_weight = register(
    gradients.deform_conv2d_weight, Kind.ANCHOR, images(0, 1, 2, 3, gives_image=False)
)
roi_align_input = register(gradients.roi_align_input, Kind.ANCHOR, as_it_lies)
roi_pool_input = register(gradients.roi_pool_input, Kind.ANCHOR)
reindex_reduce_input = register(gradients.reindex_reduce_input, Kind.ANCHOR)
max_pool_input = register(pooling.max_pool_input, Kind.ANCHOR, images(0, 1))
avg_pool_input = register(pooling.avg_pool_input, Kind.ANCHOR, image_to_image)
adaptive_avg_pool_input = register(pooling.adaptive_avg_pool_input, Kind.ANCHOR, image_to_image)
batch_norm_sums = register(
    normalization.batch_norm_sums, Kind.ANCHOR, images(0, 1, gives_image=False)
)
