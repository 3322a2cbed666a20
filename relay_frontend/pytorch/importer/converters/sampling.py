"""`interpolate` and `grid_sample`."""

from functools import partial
from typing import Any

from relay_frontend.importing import size_arithmetic
from relay_frontend.importing.builder import Refused
from relay_frontend.importing.tensors import Tensor, rank_of, shape_of
from relay_frontend.op import sampling
from relay_frontend.pytorch.importer.converters.interface import Context, converts
from topi_ext.language.sizes import Shape

_MODES = {
    **{f"upsample_nearest{n}d": "nearest" for n in (1, 2, 3)},
    **{f"_upsample_nearest_exact{n}d": "nearest-exact" for n in (1, 2, 3)},
    **dict.fromkeys(("upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d"), "linear"),
    "_upsample_bilinear2d_aa": "linear",
    **dict.fromkeys(("upsample_bicubic2d", "_upsample_bicubic2d_aa"), "cubic"),
    "_upsample_lanczos2d_aa": "lanczos",
}


def resize(name: str, ctx: Context, x: Tensor, sizes: Shape | None, *rest: Any) -> Tensor:
    """`rest` is `align_corners`, if the mode has it, and then the scales, in a list or not."""
    mode = _MODES[name]
    axes = range(2, rank_of(x))
    align_corners, *scales = (False, *rest) if mode.startswith("nearest") else rest
    if isinstance(scales[0], list | tuple):
        scales = list(scales[0])
    mixes_integers = not mode.startswith("nearest") and not ctx.dtype.startswith("float")
    if mixes_integers and (ctx.dtype != "uint8" or len(axes) != 2):
        raise Refused(f"with dtype {ctx.dtype}")
    if sizes is None:
        sizes = [
            size_arithmetic.scaled(ctx, size, scale) for size, scale in zip(shape_of(x)[2:], scales)
        ]
    given = [None if isinstance(s, float | int) and s <= 0 else s for s in scales]
    options = sizes, mode, align_corners, given if len(given) == len(axes) else None
    antialias = name.endswith("_aa")
    if mixes_integers:
        return sampling.resize_bytes(x, *options, antialias=antialias)
    return sampling.resize(x, axes, *options, antialias=antialias)


for _name in _MODES:
    converts(_name, f"{_name}.vec")(partial(resize, _name))


@converts("grid_sampler", "grid_sampler_2d", "grid_sampler_3d")
def grid_sample(
    ctx: Context, x: Tensor, grid: Tensor, mode: int, padding_mode: int, align_corners: bool
) -> Tensor:
    modes = ("bilinear", "nearest", "bicubic")
    paddings = ("zeros", "border", "reflection")
    return sampling.grid_sample(x, grid, modes[mode], paddings[padding_mode], align_corners)
