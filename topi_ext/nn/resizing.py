"""Resizing, one axis after another, with PyTorch's arithmetic for where each sample lies."""

import functools
import math
import operator
from collections.abc import Callable, Sequence

from tvm import te, tirx
from tvm.ir import Expr

from topi_ext.language.expressions import dtype_of, let, over
from topi_ext.language.requirements import require
from topi_ext.language.sizes import Shape, Size, as_index, greatest, same, shape_of
from topi_ext.language.stage import Role, stage, table_of
from topi_ext.scalars.arithmetic import Scalar, constant, like
from topi_ext.tensor.movement import replaced

_TAPS = {"linear": 2, "cubic": 4, "lanczos": 6}
_SMALL_IMAGE = 128  # height plus width, up to which PyTorch takes short cuts for the nearest pixel


def resize(
    data: te.Tensor,
    axes: Sequence[int],
    sizes: Shape,
    mode: str,
    align_corners: bool = False,
    scales: Sequence[Scalar | None] | None = None,
    antialias: bool = False,
) -> te.Tensor:
    """`mode` is "nearest", "nearest-exact", "linear", "cubic" or, with `antialias`, "lanczos".

    A given scale sets coordinates.
    """
    real = "float64" if dtype_of(data) == "float64" else "float32"
    is_small = as_index(sum(sizes)) <= _SMALL_IMAGE if len(axes) == 2 else tirx.const(False, "bool")
    steps = sorted(zip(axes, sizes, scales or [None] * len(axes), strict=True), key=lambda s: -s[0])
    for done, (axis, size, scale) in enumerate(steps):
        old = shape_of(data)[axis]
        if mode.startswith("nearest"):
            step = step_between(old, size, scale, False, "float32")
            data = _nearest(data, axis, size, step, mode == "nearest-exact", is_small)
            continue
        source = table_of(data) if done else data
        step = step_between(old, size, scale, align_corners, real)
        if antialias:
            data = _filtered(source, axis, size, step, mode)
        else:
            data = _interpolated(source, axis, size, step, mode, align_corners)
    return data


def cubic_weight(distance: Expr, sharpness: float = -0.75) -> Expr:
    """Keys' kernel, at a distance from 0 to 2."""

    def of(x: Expr) -> Expr:
        near = (like(sharpness + 2, x) * x - like(sharpness + 3, x)) * x * x + like(1, x)
        far = (((x - like(5, x)) * x + like(8, x)) * x - like(4, x)) * like(sharpness, x)
        return tirx.Select(x < like(1, x), near, far)

    return let([distance], of)


def sinc(x: Expr) -> Expr:
    def of(angle: Expr) -> Expr:
        return tirx.Select(angle.equal(like(0, x)), like(1, x), tirx.Div(tirx.sin(angle), angle))

    return let([x * like(math.pi, x)], of)


def filter_weight(mode: str, distance: Expr) -> Expr:
    """Of an antialiasing filter, at a distance of 0 or more."""

    def of(x: Expr) -> Expr:
        if mode == "linear":
            return te.max(like(1, x) - x, like(0, x))
        if mode == "cubic":
            return cubic_weight(te.min(x, like(2, x)), -0.5)
        return tirx.Select(x < like(3, x), sinc(x) * sinc(tirx.Div(x, like(3, x))), like(0, x))

    return let([distance], of)


def step_between(
    old: Size, new: Size, scale: Scalar | None, align_corners: bool, real: str
) -> Expr:
    """How far apart neighbouring samples lie in the input."""
    if align_corners:
        return tirx.Div(constant(old - 1, real), constant(greatest(new - 1, 1), real))
    if scale is None:
        return tirx.Div(constant(old, real), constant(new, real))
    return constant(1 / scale, real)


def _resized(data: te.Tensor, axis: int, size: Size, formula: Callable[..., Expr]) -> te.Tensor:
    shape = shape_of(data)
    message = f"resize: cannot make {size} pixels of {shape[axis]}"
    requires = require(size > 0, message) + require(shape[axis] > 0, message)
    return stage(replaced(shape, axis, size), formula, "resize", requires=requires)


def _nearest(
    data: te.Tensor, axis: int, size: Size, step: Expr, is_exact: bool, is_small: Expr
) -> te.Tensor:
    old = as_index(shape_of(data)[axis])

    def source(i: Expr) -> Expr:
        centre = i.astype("float32") + 0.5 if is_exact else i.astype("float32")
        index = te.min(tirx.Mul(centre, step).astype("int64"), old - 1)
        if is_exact:
            return index
        for factor in (1, 2):
            is_whole = te.all(is_small, as_index(size).equal(old * factor))
            index = te.if_then_else(is_whole, i // factor, index)
        return index

    return _resized(data, axis, size, lambda *at: data(*replaced(at, axis, source(at[axis]))))


def _interpolated(
    data: te.Tensor, axis: int, size: Size, step: Expr, mode: str, align_corners: bool
) -> te.Tensor:
    old = as_index(shape_of(data)[axis])
    taps = _TAPS[mode]
    real = dtype_of(step)
    zero, half, one = (constant(number, real) for number in (0, 0.5, 1))

    def position(i: Expr) -> Expr:
        at = i.astype(real) * step if align_corners else (i.astype(real) + half) * step - half
        if mode == "cubic":
            return at
        return te.if_then_else(old.equal(as_index(size)), i.astype(real), te.max(at, zero))

    positions = stage([size], position, "positions", Role.TABLE)

    def before(i: Expr) -> Expr:
        return te.min(tirx.floor(positions(i)).astype("int64"), old - 1)

    def index(tap: Expr, i: Expr) -> Expr:
        return te.max(te.min(before(i) + tap - (taps // 2 - 1), old - 1), as_index(0))

    def weight(tap: Expr, i: Expr) -> Expr:
        past = te.min(positions(i) - before(i).astype(real), one)
        if mode == "linear":
            return tirx.Select(tap > 0, past, one - past)
        return cubic_weight(tirx.abs((tap - 1).astype(real) - past))

    indices, weights = (stage([taps, size], f, "taps", Role.TABLE) for f in (index, weight))

    def element(*at: Expr) -> Expr:
        i = at[axis]
        terms = (data(*replaced(at, axis, indices(t, i))) * weights(t, i) for t in range(taps))
        return functools.reduce(operator.add, terms)

    return _resized(data, axis, size, element)


def _filtered(data: te.Tensor, axis: int, size: Size, step: Expr, mode: str) -> te.Tensor:
    """As Pillow does it: the filter widens with the step."""
    old = as_index(shape_of(data)[axis])
    real = dtype_of(step)
    if same(old, size):
        return _resized(data, axis, size, data)
    half, one = (constant(number, real) for number in (0.5, 1))
    step = te.if_then_else(old.equal(as_index(size)), one, step)
    width = te.max(step, one)
    reach = constant(_TAPS[mode] // 2, real) * width

    def centre(i: Expr) -> Expr:
        return step * (i.astype(real) + half)

    def bound(i: Expr, side: Expr) -> Expr:
        edge = (centre(i) + tirx.Select(side > 0, reach, -reach) + half).astype("int64")
        return te.min(te.max(edge, side), old - 1 + side)

    bounds = stage([size, 2], bound, "bounds", Role.TABLE)

    def weighted(i: Expr, value: Callable[[Expr], Expr]) -> Expr:
        k = over(bounds(i, 1) - bounds(i, 0))
        pixel = bounds(i, 0) + k
        x = tirx.abs((pixel.astype(real) - centre(i) + half) / width)
        return te.sum(filter_weight(mode, x) * value(pixel), axis=k)

    total = stage([size], lambda i: weighted(i, lambda _: one), "total")

    def element(*at: Expr) -> Expr:
        return weighted(at[axis], lambda pixel: data(*replaced(at, axis, pixel)))

    sums = _resized(data, axis, size, element)
    return stage(sums.shape, lambda *at: sums(*at) / total(at[axis]), "resize")
