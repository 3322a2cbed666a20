"""`Resize` and `GridSample`."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from relay_frontend.importing.builder import Refused
from relay_frontend.importing.tensors import Tensor, rank_of, shape_of
from relay_frontend.onnx import shape_arithmetic, shapes, values
from relay_frontend.onnx.context import Context, Given, converts
from relay_frontend.onnx.values import Known
from relay_frontend.op import sampling
from topi_ext.language.dtypes import is_float_type
from topi_ext.language.sizes import Shape

_BYTES = ("uint8", "int8")
_EXACT_SCALES = (2, 4, 8, 16, 32)  # with these, PyTorch's arithmetic finds the same pixels


def _is_given(value: Any) -> bool:
    """Opset 11 has no optional inputs here, so exporters pass empty ones."""
    if isinstance(value, list | None):
        return bool(value)
    return not any(isinstance(n, int) and n == 0 for n in values.shape_of(value))


@converts("Upsample", tensors=1)
def upsample(ctx: Context, x: Tensor, scales: Given, mode: str = "nearest") -> Tensor:
    """Also `Resize` of opset 10, which rounds up where it shrinks."""
    factors = _scales(scales)
    shrinks = [isinstance(factor, float) and factor < 1 for factor in factors]
    if mode == "nearest" and any(shrinks):
        raise Refused("of opset 10, to a smaller size")
    return _resize(ctx, x, None, scales, None, mode, "asymmetric", "floor")


@converts("Resize", tensors=1)
def resize(ctx: Context, x: Tensor, *inputs: Any, **options: Any) -> Tensor:
    return (upsample if ctx.opset < 11 else _resize)(ctx, x, *inputs, **options)


def _scales(scales: Given) -> list[Any]:
    if not isinstance(scales, Known | list):
        raise Refused("whose scales come from data")
    factors = scales.items if isinstance(scales, Known) else scales
    if any(isinstance(factor, float) and not 0 < factor < math.inf for factor in factors):
        raise ValueError(f"its scales must be positive, but they are {factors}")
    return factors


def _resize(
    ctx: Context,
    x: Tensor,
    roi: Given | None = None,
    scales: Given | None = None,
    sizes: Given | None = None,
    mode: str = "nearest",
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    antialias: int = 0,
    axes: Sequence[int] | None = None,
    keep_aspect_ratio_policy: str = "stretch",
) -> Tensor:
    coordinates = coordinate_transformation_mode
    listed = shapes.distinct_axes(rank_of(x), range(rank_of(x)) if axes is None else axes)
    old = [shape_of(x)[axis] for axis in listed]
    if _is_given(scales) == _is_given(sizes):
        raise ValueError("it needs either scales or sizes")
    mixes_bytes = mode != "nearest" and ctx.dtype in _BYTES
    if mode != "nearest" and not (is_float_type(ctx.dtype) or mixes_bytes):
        raise Refused(f"in mode {mode} with dtype {ctx.dtype}")
    new: Shape
    if _is_given(scales):
        factors = _scales(scales)
        new = [shape_arithmetic.scaled(ctx, size, factor) for size, factor in zip(old, factors)]
    else:
        new, factors = _fitted(old, ctx.sizes(sizes), keep_aspect_ratio_policy)
    if len(factors) != len(listed):
        raise ValueError(f"it has {len(factors)} scales or sizes for {len(listed)} axes")
    ends = [(0.0, 1.0)] * len(listed)
    if coordinates == "tf_crop_and_resize":
        corners = ctx.numbers(roi, "roi")
        ends = list(zip(corners[: len(listed)], corners[len(listed) :], strict=True))
    changed = [
        (axis, size, factor, region)
        for axis, before, size, factor, region in zip(listed, old, new, factors, ends)
        if not (ctx.same(before, size) and region == (0, 1) and _is_among(factor, (None, 1)))
    ]
    if not changed:
        return x
    moved, counts, steps, regions = zip(*changed)
    if coordinates == "pytorch_half_pixel" and all(isinstance(n, int) and n > 1 for n in counts):
        coordinates = "half_pixel"
    is_linear = (
        mode == "linear" and not antialias and coordinates in ("half_pixel", "align_corners")
    )
    is_floor = (mode, coordinates, nearest_mode) == ("nearest", "asymmetric", "floor")
    exact = (*_EXACT_SCALES, None) if is_linear else _EXACT_SCALES
    x = ctx.cast(x, "float32") if mixes_bytes else x
    if (is_linear or is_floor) and all(_is_among(step, exact) for step in steps):
        resized = sampling.resize(x, moved, counts, mode, coordinates == "align_corners", steps)
        return _saturated(ctx, resized) if mixes_bytes else resized
    resized = sampling.resample(
        x,
        moved,
        counts,
        steps,
        nearest_mode if mode == "nearest" else mode,
        coordinates,
        cubic_coeff_a,
        bool(antialias),
        bool(exclude_outside),
        regions,
        extrapolation_value,
    )
    return _saturated(ctx, resized) if mixes_bytes else resized


def _saturated(ctx: Context, x: Tensor) -> Tensor:
    """The standard resizes integers as floats, and then takes the nearest that their type holds."""
    limits = np.iinfo(ctx.dtype)
    whole = ctx.apply("round", ctx.emit(x), dtype="float32")
    return ctx.cast(ctx.apply("clamp", whole, int(limits.min), int(limits.max), dtype="float32"))


def _is_among(factor: Any, numbers: Sequence[float | None]) -> bool:
    return isinstance(factor, int | float | None) and factor in numbers


def _fitted(old: Shape, wanted: Shape, policy: str) -> tuple[Shape, list[Any]]:
    """The new sizes, and the scales, of which None is the sizes' own ratio."""
    if policy == "stretch":
        return wanted, [None] * len(wanted)
    if not all(isinstance(size, int) for size in (*old, *wanted)):
        raise Refused(f"with the policy {policy} and a dynamic size")
    pick = {"not_larger": min, "not_smaller": max}[policy]
    scale = pick(np.float32(new) / np.float32(size) for size, new in zip(old, wanted, strict=True))
    return [int(scale * np.float32(size) + 0.5) for size in old], [float(scale)] * len(old)


@converts("GridSample", "com.microsoft::GridSample")
def grid_sample(
    ctx: Context,
    x: Tensor,
    grid: Tensor,
    mode: str = "linear",
    padding_mode: str = "zeros",
    align_corners: int = 0,
) -> Tensor:
    mode = {"linear": "bilinear", "cubic": "bicubic"}.get(mode, mode)
    if rank_of(x) != 4 and (rank_of(x) != 5 or mode == "bicubic"):
        raise Refused(f"in mode {mode} with {rank_of(x)} dimensions")
    if not is_float_type(ctx.dtype):
        raise Refused(f"with dtype {ctx.dtype}")
    return sampling.grid_sample(x, ctx.cast(grid), mode, padding_mode, bool(align_corners))
