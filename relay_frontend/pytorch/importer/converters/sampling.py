"""`interpolate` and `grid_sample`."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from tvm import tirx

from relay_frontend.op import sampling
from relay_frontend.pytorch.importer.converters.context import (
    Context,
    Size,
    Tensor,
    rank_of,
    shape_of,
)
from relay_frontend.pytorch.importer.converters.registry import Refused, converts

_MODES = {
    **{f"upsample_nearest{n}d": "nearest" for n in (1, 2, 3)},
    **{f"_upsample_nearest_exact{n}d": "nearest-exact" for n in (1, 2, 3)},
    **dict.fromkeys(("upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d"), "linear"),
    "_upsample_bilinear2d_aa": "linear",
    **dict.fromkeys(("upsample_bicubic2d", "_upsample_bicubic2d_aa"), "cubic"),
}


def resize(name: str, ctx: Context, x: Tensor, sizes: Sequence[Size] | None, *rest: Any) -> Tensor:
    """`rest` is `align_corners`, if the mode has it, and then the scales, in a list or not."""
    mode, axes = _MODES[name], range(2, rank_of(x))
    align_corners, *scales = (False, *rest) if mode.startswith("nearest") else rest
    if isinstance(scales[0], list | tuple):
        scales = list(scales[0])
    if not mode.startswith("nearest") and not ctx.dtype.startswith("float"):
        raise Refused(f"with dtype {ctx.dtype}")
    if sizes is None:
        sizes = [_scaled(ctx, size, scale) for size, scale in zip(shape_of(x)[2:], scales)]
    given = [None if isinstance(s, float | int) and s <= 0 else s for s in scales]
    return sampling.resize(
        x,
        axes,
        sizes,
        mode,
        align_corners,
        given if len(given) == len(axes) else None,
        antialias=name.endswith("_aa"),
    )


for _name in _MODES:
    converts(_name, f"{_name}.vec")(partial(resize, _name))


@converts("grid_sampler", "grid_sampler_2d", "grid_sampler_3d")
def grid_sample(
    ctx: Context, x: Tensor, grid: Tensor, mode: int, padding_mode: int, align_corners: bool
) -> Tensor:
    modes, paddings = ("bilinear", "nearest", "bicubic"), ("zeros", "border", "reflection")
    return sampling.grid_sample(x, grid, modes[mode], paddings[padding_mode], align_corners)


def _scaled(ctx: Context, size: Size, scale: Any) -> Size:
    if isinstance(scale, int | float):
        if isinstance(size, int):
            return int(size * scale)
        above, below = float(scale).as_integer_ratio()
        if max(above, below) <= 1024:  # the product is exact, so a formula in integers will do
            return ctx.simplify(size * above // below)
        scale = tirx.const(scale, "float64")
    return (tirx.convert(size).astype("float64") * scale).astype("int64")
