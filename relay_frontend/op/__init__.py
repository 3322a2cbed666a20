"""Our operators, to emit on a Relax `BlockBuilder`. Arguments are as in `topi_ext`."""

from relay_frontend.op.convolution import conv2d, im2col
from relay_frontend.op.detection import roi_align
from relay_frontend.op.product import linear

__all__ = ["conv2d", "im2col", "linear", "roi_align"]
