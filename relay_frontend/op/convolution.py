"""Graph operators over the windows of an image."""

from collections.abc import Sequence

import topi_ext
from relay_frontend.op.kinds import Kind
from relay_frontend.op.layouts import Choice, Held, Options, image_to_image, images
from relay_frontend.op.registry import register
from topi_ext.nn import convolution as declarations


def _with_offsets_and_mask(inputs: Sequence[Held], options: Options) -> Choice:
    return images(0, 1, 0 if "mask" in options else len(inputs) - 1)(inputs, options)


conv2d = register(topi_ext.conv2d, Kind.ANCHOR, image_to_image)
convolution = register(declarations.convolution, Kind.ANCHOR, image_to_image)
conv_transpose = register(declarations.conv_transpose, Kind.ANCHOR, image_to_image)
deform_conv2d = register(topi_ext.deform_conv2d, Kind.ANCHOR, _with_offsets_and_mask)
im2col = register(topi_ext.im2col, Kind.ANCHOR)
col2im = register(topi_ext.col2im, Kind.ANCHOR)
