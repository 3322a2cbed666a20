"""`Preprocessing.apply`, as graph operators on a frame whose size is known only at run time."""

import numpy as np
import PIL
from packaging.version import Version
from tvm import relax

from relay_frontend.importing.builder import Builder
from relay_frontend.importing.tensors import Tensor, shape_of
from relay_frontend.op import sampling
from relay_frontend.vision.preprocessing import Preprocessing
from topi_ext.language.sizes import Shape, Size, greatest, least

_MODES = {
    **{name: name for name in ("nearest", "box", "hamming", "lanczos")},
    "bilinear": "linear",
    "bicubic": "cubic",
}
_GREY = {"r": 19595, "g": 38470, "b": 7471}  # ITU-R 601's luma, in 65,536ths
_LEVELS = 256


def check_steps(steps: Preprocessing) -> None:
    if steps.resize is not None and steps.interpolation not in _MODES:
        raise ValueError(
            f"--frames cannot resize with the interpolation {steps.interpolation!r}; "
            f"use one of {', '.join(sorted(_MODES))}"
        )


def resized_size(steps: Preprocessing, frame: Shape) -> Shape:
    if isinstance(steps.resize, int):
        return [size * steps.resize // least(*frame) for size in frame]
    return steps.resize or frame


def crop_corner(steps: Preprocessing, resized: Shape) -> Shape:
    def offset(margin: Size) -> Size:
        if steps.crop_rounding == "floor":
            return margin // 2
        spare, lacking = greatest(margin, 0), least(margin, 0)
        return (spare + spare // 2 % 2) // 2 + (lacking + 1) // 2  # to even, and toward zero

    return [offset(size - kept) for size, kept in zip(resized, steps.crop or resized)]


def preprocessed(
    builder: Builder, frame: Tensor, steps: Preprocessing, order: str, resized: Shape
) -> Tensor:
    """float32 (channels, height, width). `resized` is `resized_size`, under any names."""
    is_grey = len(steps.mean) == 1
    if steps.resize or steps.crop or is_grey:
        frame = builder.emit(
            sampling.resize_frame(
                frame,
                resized,
                crop_corner(steps, resized) if steps.crop else (0, 0),
                steps.crop or resized,
                _MODES[steps.interpolation] if steps.resize else "nearest",
                [_GREY[colour] for colour in order] if is_grey else None,
                _takes_columns_first(shape_of(frame)[:2], resized),
            )
        )
    ramp = np.arange(_LEVELS, dtype=np.uint8).reshape(1, -1, 1)
    table = builder.emit(relax.const(steps.normalised(ramp)[:, 0], "float32"))
    pixels = builder.emit(sampling.look_up_levels(frame, table, order == "bgr"))
    return builder.permute(pixels, (2, 0, 1))


def _takes_columns_first(frame: Shape, resized: Shape) -> Size:
    """Positive where the installed Pillow does. Each pass clips, so their order shows."""
    height, width = frame
    rows_lost, columns_lost = (old - new for old, new in zip(frame, resized))
    release = Version(PIL.__version__).release
    if release < (12, 2):
        return 0
    lead = rows_lost - 2 * columns_lost if release >= (13,) else height - 100 * width
    return least(rows_lost, lead)
