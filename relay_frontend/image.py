"""`relay.image`: operators that read an image between its pixels."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from relay_frontend.expr.operands import Call, Ints, spatial
from relay_frontend.expr.values import const
from relay_frontend.importing import products
from relay_frontend.importing.tensors import Tensor, dtype_of, rank_of, shape_of
from relay_frontend.op import indexing, sampling
from topi_ext.language.dtypes import is_float_type

__all__ = ["affine_grid", "grid_sample", "resize1d", "resize2d", "resize3d"]

_HALF = np.float32(0.5)
_SLACK = np.float32(1e-5)  # Relay's, so that a position just short of a pixel counts as that pixel
_ROUNDINGS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "floor": lambda x: np.floor(x + _SLACK),
    "ceil": lambda x: np.ceil(x - _SLACK),
    "round": lambda x: np.floor(x + _HALF),
    "round_prefer_ceil": lambda x: np.floor(x + _HALF),
    "round_prefer_floor": lambda x: np.ceil(x - _HALF),
}
_COORDINATES = (
    "half_pixel",
    "align_corners",
    "asymmetric",
    "pytorch_half_pixel",
    "tf_half_pixel_for_nn",
)


def _resizing(axes: int) -> Callable[..., Tensor]:
    plain = f"NC{spatial(axes)}"

    def resize(
        data: Tensor,
        size: Ints,
        roi: Any = None,
        layout: str = plain,
        method: str = "linear",
        coordinate_transformation_mode: str = "half_pixel",
        rounding_method: str = "",
        cubic_alpha: float = -0.5,
        cubic_exclude: int = 0,
        extrapolation_value: float = 0.0,
        out_dtype: str | None = None,
    ) -> Tensor:
        """`roi` and `extrapolation_value` belong to "tf_crop_and_resize", which is refused."""
        call = Call(f"image.resize{axes}d", data, dtype=out_dtype)
        mode = coordinate_transformation_mode
        if isinstance(roi, str):
            raise call.error(f"roi comes before the layout, so pass layout={roi!r} by name")
        call.choice("method", method, ("nearest_neighbor", "linear", "cubic"))
        call.choice("coordinate_transformation_mode", mode, _COORDINATES)
        call.choice("rounding_method", rounding_method, ("", *_ROUNDINGS))
        rounding = rounding_method or ("round" if mode == "align_corners" else "floor")
        sizes = call.ints("size", size, axes)
        if min(sizes) < 1:
            raise call.error(f"size must be from 1 up, not {size}")
        x = call.relaid(data, layout, plain)
        if method != "nearest_neighbor":
            x = call.widened(x) if is_float_type(dtype_of(x)) else call.cast(x, "float32")
        old = shape_of(x)[2:]
        if mode == "pytorch_half_pixel" and min(sizes) > 1:
            mode = "half_pixel"
        is_multiple = all(isinstance(n, int) and n and new % n == 0 for n, new in zip(old, sizes))
        if method == "linear" and mode in ("half_pixel", "align_corners"):
            x = call.emit(
                sampling.resize(x, range(2, 2 + axes), sizes, method, mode == "align_corners")
            )
        elif (method, mode, rounding) == (
            "nearest_neighbor",
            "asymmetric",
            "floor",
        ) and is_multiple:
            x = call.emit(sampling.resize(x, range(2, 2 + axes), sizes, "nearest-exact"))
        else:
            for axis, (before, after) in enumerate(zip(call.fixed("image size", old), sizes), 2):
                at = _positions(before, after, mode)
                if method == "nearest_neighbor":
                    x = _pixels(call, x, axis, _ROUNDINGS[rounding](at))
                else:
                    x = _blended(
                        call,
                        x,
                        axis,
                        *_taps(at, method, cubic_alpha, before if cubic_exclude else None),
                    )
        return call.relaid(call.cast(x), plain, layout)

    resize.__name__ = resize.__qualname__ = f"resize{axes}d"
    return resize


resize1d = _resizing(1)
resize2d = _resizing(2)
resize3d = _resizing(3)


def _positions(old: int, new: int, mode: str) -> np.ndarray:
    """Where each new pixel lies among the old. In float32, which decided Relay's ties."""
    pixels = np.arange(new, dtype="float32")
    step = np.float32(old) / np.float32(new)
    if mode == "align_corners":
        return np.float32(old - 1) / np.float32(max(new - 1, 1)) * pixels
    if mode == "asymmetric" or (mode == "pytorch_half_pixel" and new == 1):
        return step * pixels
    return (pixels + _HALF) * step - (0 if mode == "tf_half_pixel_for_nn" else _HALF)


def _taps(
    at: np.ndarray, method: str, alpha: float, only_below: int | None
) -> tuple[np.ndarray, np.ndarray]:
    """The pixels around each position, and their weights. A cubic may leave out those outside."""
    pixels = np.floor(at) + np.array([0, 1] if method == "linear" else [-1, 0, 1, 2])[:, None]
    gap = np.abs(pixels - at)
    if method == "linear":
        return pixels, 1 - gap
    near = ((alpha + 2) * gap - (alpha + 3)) * gap**2 + 1
    weights = np.where(gap <= 1, near, alpha * (gap - 1) * (gap - 2) ** 2)
    if only_below is not None:
        weights = weights * ((pixels >= 0) & (pixels < only_below))
    return pixels, weights / weights.sum(0)


def _pixels(call: Call, x: Tensor, axis: int, places: np.ndarray) -> Tensor:
    shape = list(shape_of(x))
    index = call.along(const(np.clip(places, 0, shape[axis] - 1), "int64"), x, axis)
    shape[axis] = len(places)
    axes = [None if i == axis else i for i in range(len(shape))]
    return call.emit(indexing.gather(x, index, shape=shape, axes=axes))


def _blended(call: Call, x: Tensor, axis: int, pixels: np.ndarray, weights: np.ndarray) -> Tensor:
    real = dtype_of(x)
    total, *terms = (
        call.apply(
            "mul",
            _pixels(call, x, axis, places),
            call.along(const(shares, real), x, axis),
            dtype=real,
        )
        for places, shares in zip(pixels, weights)
    )
    for term in terms:
        total = call.apply("add", total, term, dtype=real)
    return total


def grid_sample(
    data: Tensor,
    grid: Tensor,
    method: str = "bilinear",
    layout: str = "NCHW",
    padding_mode: str = "zeros",
    align_corners: bool = True,
) -> Tensor:
    """The grid's coordinates lie along its axis 1."""
    call = Call("image.grid_sample", data, grid)
    call.choice("method", method, ("nearest", "bilinear", "bicubic"))
    call.choice("layout", layout, ("NCHW", "NCDHW"))
    call.choice("padding_mode", padding_mode, ("zeros", "border", "reflection"))
    points = call.permute(grid, [0, *range(2, rank_of(grid)), 1])
    image = call.relaid(data, layout, layout)
    return call.emit(sampling.grid_sample(image, points, method, padding_mode, bool(align_corners)))


def affine_grid(data: Tensor, target_shape: Sequence[int] | None = None) -> Tensor:
    """(N, 2, 3) matrices, applied to a grid whose corner pixels lie at -1 and 1."""
    call = Call("image.affine_grid", data)
    call.require_floats(data)
    height, width = call.ints("target_shape", target_shape, 2)
    if list(shape_of(data)[1:]) != [2, 3] or min(height, width) < 2:
        raise call.error(
            f"it takes (N, 2, 3) and sizes from 2 up, not {data.ty} and {target_shape}"
        )
    x, y = np.meshgrid(np.linspace(-1, 1, width), np.linspace(-1, 1, height))
    points = const(np.stack([x, y, np.ones_like(x)]).reshape(3, -1), call.dtype)
    return call.reshape(products.matmul(call, data, points), (shape_of(data)[0], 2, height, width))
