"""The sums from which the gradients of batch norm are made."""

from tvm import te

from topi_ext.gradients.convolution import conv_bias
from topi_ext.language.stage import stage
from topi_ext.tensor.movement import channels_last


def batch_norm_sums(
    grad: te.Tensor, data: te.Tensor, mean: te.Tensor, layout: str = "NCHW"
) -> tuple[te.Tensor, te.Tensor]:
    """For each channel: of `grad`, and of `grad` times the data's distance from `mean`."""
    slopes, image = channels_last(grad, layout), channels_last(data, layout)
    moments = stage(image.shape, lambda *at: slopes(*at) * (image(*at) - mean(at[-1])), "moments")
    return conv_bias(slopes, "NHWC"), conv_bias(moments, "NHWC")
