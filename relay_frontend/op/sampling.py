"""Graph operators that read an image between its pixels."""

import topi_ext
from relay_frontend.op.kinds import Kind
from relay_frontend.op.layouts import following, image_to_image
from relay_frontend.op.registry import register
from topi_ext.nn import resampling, resizing

resize = register(resizing.resize, Kind.GATHER, following(axis=["axes"]))
resample = register(resampling.resample, Kind.ANCHOR, following(axis=["axes"]))
grid_sample = register(topi_ext.grid_sample, Kind.ANCHOR, image_to_image)
