"""Graph operators that read an image between its pixels."""

import topi_ext
from relay_frontend.op.kinds import Kind
from relay_frontend.op.layouts import as_it_lies, following, image_to_image
from relay_frontend.op.registry import register
from topi_ext.nn import resampling, resizing
from topi_ext.nn.pixels import frames, tensors

resize = register(resizing.resize, Kind.GATHER, following(axis=["axes"]))
resample = register(resampling.resample, Kind.ANCHOR, following(axis=["axes"]))
resize_bytes = register(tensors.resize_bytes, Kind.ANCHOR, as_it_lies)
resize_frame = register(frames.resize_frame, Kind.ANCHOR)
look_up_levels = register(frames.look_up_levels, Kind.GATHER)
grid_sample = register(topi_ext.grid_sample, Kind.ANCHOR, image_to_image)
