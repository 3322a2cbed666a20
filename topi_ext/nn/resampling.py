"""Resizing as ONNX defines it, which has many ways to place a sample and to round that place."""

import functools
import math
import operator
from collections.abc import Callable, Sequence

from tvm import te, tirx
from tvm.ir import Expr

from topi_ext.language.expressions import dtype_of, over
from topi_ext.language.requirements import require
from topi_ext.language.sizes import Shape, Size, as_index, greatest, shape_of
from topi_ext.language.stage import Role, stage, table_of
from topi_ext.nn.resizing import cubic_weight
from topi_ext.scalars.arithmetic import Scalar, constant, like
from topi_ext.tensor.movement import replaced

_ROUNDINGS: dict[str, Callable[[Expr], Expr]] = {
    "floor": tirx.floor,
    "ceil": tirx.ceil,
    "round_prefer_floor": lambda x: tirx.ceil(x - like(0.5, x)),
    "round_prefer_ceil": lambda x: tirx.floor(x + like(0.5, x)),
}
_REACHES = {"linear": 1, "cubic": 2}  # in pixels, on each side
_MOST_WRITTEN_OUT = 4


def resample(
    data: te.Tensor,
    axes: Sequence[int],
    sizes: Shape,
    scales: Sequence[Scalar | None],
    mode: str,
    coordinates: str = "half_pixel",
    sharpness: float = -0.75,
    antialias: bool = False,
    excludes_outside: bool = False,
    regions: Sequence[Sequence[float]] | None = None,
    outside: float = 0.0,
) -> te.Tensor:
    """`mode` is "linear", "cubic", or how to round to the nearest pixel.

    A scale of None is the ratio of the sizes. `regions` and `outside` are for "tf_crop_and_resize".
    """
    if mode not in (*_ROUNDINGS, *_REACHES):
        raise ValueError(f"resample: there is no mode {mode!r}")
    checks = []
    for axis, size, scale, region in zip(axes, sizes, scales, regions or [(0, 1)] * len(axes)):
        old = shape_of(data)[axis]
        positions = _positions(old, size, scale, coordinates, region)
        checks.append((axis, positions, _real(old - 1)))
        if mode in _ROUNDINGS:
            formula = _nearest(data, axis, positions, _ROUNDINGS[mode])
        else:
            narrowing = _narrowing(old, size, scale) if antialias else 1
            taps = _Taps(positions, old, mode, sharpness, narrowing, excludes_outside)
            formula = taps.mixing(table_of(data) if checks[1:] else data, axis)
        requires = require(as_index(old) > 0, f"resample: cannot make {size} pixels of {old}")
        requires += require(as_index(size) >= 0, f"resample: the size {size} is negative")
        data = stage(replaced(shape_of(data), axis, size), formula, "resample", requires=requires)
    if coordinates != "tf_crop_and_resize":
        return data

    def cropped(*at: Expr) -> Expr:
        tests = (te.all(x(at[axis]) >= 0, x(at[axis]) <= last) for axis, x, last in checks)
        return tirx.Select(te.all(*tests), data(*at), constant(outside, dtype_of(data)))

    return stage(data.shape, cropped, "cropped")


def _real(value: Scalar) -> Expr:
    """In float32, as ONNX Runtime has them, since that decides which pixel is nearest."""
    return constant(value, "float32")


def _narrowing(old: Size, new: Size, scale: Scalar | None) -> Scalar:
    """How much an axis shrinks, and so its filter widens. An empty result has no filter."""
    if isinstance(scale, int | float):
        return min(scale, 1)
    if scale is None and isinstance(old, int) and isinstance(new, int):
        return min(max(new, 1) / max(old, 1), 1)
    ratio = tirx.Div(*(constant(greatest(size, 1), "float64") for size in (new, old)))
    return te.min(ratio if scale is None else constant(scale, "float64"), constant(1, "float64"))


def _positions(
    old: Size, new: Size, scale: Scalar | None, coordinates: str, region: Sequence[float]
) -> te.Tensor:
    factor = tirx.Div(_real(new), _real(old)) if scale is None else _real(scale)
    half, zero, last = _real(0.5), _real(0), _real(old - 1)
    start, end = map(_real, region)
    has_many = as_index(new) > 1

    def centred(x: Expr) -> Expr:
        return tirx.Div(x + half, factor) - half

    def stretched(x: Expr) -> Expr:
        return tirx.Div(x * last, te.max(_real(new - 1), _real(1)))

    lost = _real(1) - tirx.Div(_real(new), factor * _real(old))
    formulas: dict[str, Callable[[Expr], Expr]] = {
        "half_pixel": centred,
        "half_pixel_symmetric": lambda x: _real(old) * half * lost + centred(x),
        "pytorch_half_pixel": lambda x: tirx.Select(has_many, centred(x), zero),
        "tf_half_pixel_for_nn": lambda x: tirx.Div(x + half, factor),
        "asymmetric": lambda x: tirx.Div(x, factor),
        "align_corners": stretched,
        "tf_crop_and_resize": lambda x: tirx.Select(
            has_many, start * last + stretched(x * (end - start)), half * (start + end) * last
        ),
    }
    if coordinates not in formulas:
        raise ValueError(f"resample: there are no coordinates {coordinates!r}")
    formula = formulas[coordinates]
    return stage([new], lambda i: formula(i.astype("float32")), "positions", Role.TABLE)


def _inside(pixel: Expr, size: Size) -> Expr:
    return te.max(te.min(pixel, as_index(size) - 1), as_index(0))


def _nearest(
    data: te.Tensor, axis: int, positions: te.Tensor, rounding: Callable[[Expr], Expr]
) -> Callable[..., Expr]:
    def pixel(i: Expr) -> Expr:
        return _inside(rounding(positions(i)).astype("int64"), shape_of(data)[axis])

    pixels = stage(positions.shape, pixel, "pixels", Role.TABLE)
    return lambda *at: data(*replaced(at, axis, pixels(at[axis])))


class _Taps:
    """The pixels under each sample's filter, and their weights, which sum to 1."""

    def __init__(
        self,
        positions: te.Tensor,
        old: Size,
        mode: str,
        sharpness: float,
        narrowing: Scalar,
        excludes_outside: bool,
    ) -> None:
        pixels = _REACHES[mode] / narrowing
        reach = as_index(tirx.ceil(pixels)) if isinstance(pixels, Expr) else math.ceil(pixels)
        self._count = 2 * reach
        shape = [self._count, *shape_of(positions)]

        def pixel(tap: Expr, i: Expr) -> Expr:
            return tirx.floor(positions(i)).astype("int64") + tap - (reach - 1)

        def weight(tap: Expr, i: Expr) -> Expr:
            at = pixel(tap, i)
            x = tirx.abs(at.astype("float32") - positions(i)) * _real(narrowing)
            if mode == "linear":
                share = te.max(_real(1) - x, _real(0))
            else:
                share = cubic_weight(te.min(x, _real(2)), sharpness)
            is_inside = te.all(at >= 0, at < as_index(old))
            return tirx.Select(is_inside, share, _real(0)) if excludes_outside else share

        def total(i: Expr) -> Expr:
            k = over(self._count)
            return te.sum(shares(k.var, i), axis=k)

        shares = stage(shape, weight, "shares", Role.TABLE)
        totals = stage(positions.shape, total, "totals")
        self._pixels = stage(shape, lambda *at: _inside(pixel(*at), old), "pixels", Role.TABLE)
        self._weights = stage(shape, lambda t, i: shares(t, i) / totals(i), "weights", Role.TABLE)

    def mixing(self, data: te.Tensor, axis: int) -> Callable[..., Expr]:
        def element(*at: Expr) -> Expr:
            def term(tap: Size) -> Expr:
                weight = self._weights(tap, at[axis]).astype(dtype_of(data))
                return data(*replaced(at, axis, self._pixels(tap, at[axis]))) * weight

            if isinstance(self._count, int) and self._count <= _MOST_WRITTEN_OUT:
                return functools.reduce(operator.add, map(term, range(self._count)))
            k = over(self._count)
            return te.sum(term(k.var), axis=k)

        return element
