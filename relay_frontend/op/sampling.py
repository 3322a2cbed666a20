"""Graph operators that read an image between its pixels, or by its frequencies."""

from collections.abc import Sequence

import topi_ext
from relay_frontend.op.kinds import Kind
from relay_frontend.op.layouts import Choice, Held, Options, as_it_lies, following, image_to_image
from relay_frontend.op.registry import register
from topi_ext.nn import resampling, resizing
from topi_ext.nn.pixels import frames, tensors
from topi_ext.tensor import fourier as transforms

_along_axis = following(axis=["axis"])


def _with_parts_first(inputs: Sequence[Held], options: Options) -> Choice:
    choice = _along_axis(inputs, options)
    return Choice(choice.inputs, choice.options, (0, *(axis + 1 for axis in choice.output or ())))


resize = register(resizing.resize, Kind.GATHER, following(axis=["axes"]))
resample = register(resampling.resample, Kind.ANCHOR, following(axis=["axes"]))
resize_bytes = register(tensors.resize_bytes, Kind.ANCHOR, as_it_lies)
resize_frame = register(frames.resize_frame, Kind.ANCHOR)
look_up_levels = register(frames.look_up_levels, Kind.GATHER)
grid_sample = register(topi_ext.grid_sample, Kind.ANCHOR, image_to_image)
fourier = register(transforms.fourier, Kind.ANCHOR, _with_parts_first)
fourier_to_real = register(transforms.fourier_to_real, Kind.ANCHOR, _along_axis)
