"""`interpolate` of uint8 images, as PyTorch gives it on a CPU."""

from collections.abc import Sequence

from tvm import te, tirx

from topi_ext.language.requirements import check_rank, require
from topi_ext.language.sizes import Shape, Size, as_index, shape_of
from topi_ext.language.stage import stage
from topi_ext.nn.pixels import taps
from topi_ext.nn.pixels.passes import rows_first
from topi_ext.nn.resizing import step_between
from topi_ext.scalars.arithmetic import Scalar
from topi_ext.tensor.movement import reshape


def resize_bytes(
    data: te.Tensor,
    sizes: Shape,
    mode: str,
    align_corners: bool = False,
    scales: Sequence[Scalar | None] | None = None,
    antialias: bool = False,
    layout: str = "NCHW",
) -> te.Tensor:
    """`mode` is "linear", "cubic" or, with `antialias`, "lanczos". The rest is as for `resize`."""
    check_rank(data, 4, "resize: the image")
    if layout == "NCHW":
        *outer, height, width = shape_of(data)
        images, channels, shape = outer[0] * outer[1], 1, [*outer, *sizes]
    else:
        images, height, width, channels = shape_of(data)
        shape = [images, *sizes, channels]
    requires = [
        requirement
        for old, new in zip((height, width), sizes, strict=True)
        for size in (old, new)
        for requirement in require(size > 0, f"resize: cannot make {new} pixels of {old}")
    ]

    def taps_for(old: Size, new: Size, scale: Scalar | None) -> taps.Taps:
        step = step_between(old, new, scale, align_corners, "float64")
        step = tirx.if_then_else(as_index(old).equal(as_index(new)), taps.real(1), step)
        axis = taps.Axis(old, new, step, 0, new)
        shares = (
            taps.antialiased(axis, mode)
            if antialias
            else taps.interpolated(axis, mode, align_corners)
        )
        return taps.in_fixed_point(shares, taps.pytorchs_bits(shares))

    down, across = map(taps_for, (height, width), sizes, scales or (None, None))
    rows = reshape(data, [images, height, width * channels])
    result = rows_first(
        lambda n, y, at: rows(n, down.origin + y, across.origin * channels + at),
        images,
        channels,
        down,
        across,
    )
    resized = stage([images, sizes[0], sizes[1] * channels], result, "resized", requires=requires)
    return reshape(resized, shape)
