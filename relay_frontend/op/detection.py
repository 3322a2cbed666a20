"""Graph operators over boxes."""

import topi_ext
from relay_frontend.op.kinds import Kind
from relay_frontend.op.layouts import image_to_image
from relay_frontend.op.registry import register

roi_align = register(topi_ext.roi_align, Kind.ANCHOR, image_to_image)
