"""Graph operators over the windows of an image."""

import topi_ext
from relay_frontend.op.kinds import Kind
from relay_frontend.op.layouts import image_to_image
from relay_frontend.op.registry import register

conv2d = register(topi_ext.conv2d, Kind.ANCHOR, image_to_image)
im2col = register(topi_ext.im2col, Kind.ANCHOR)
