"""Operators on small known tensors, such as shapes, are worked out while compiling.

Each takes what its converter does. Where it declines, the converter emits a kernel.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from relay_frontend.onnx import shape_arithmetic, shapes
from relay_frontend.onnx.context import Context, Declined, Given, check_same_dtype
from relay_frontend.onnx.values import Known, axis_in, dtype_named
from relay_frontend.runtime import arrays
from topi_ext.language.dtypes import HALF_FLOATS, arithmetic_type, is_float_type

MOST_ELEMENTS = 256

FOLDS: dict[str, Callable[..., Any]] = {}


def _divide(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


_NUMPY: dict[str, Callable[..., Any]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": _divide,
    "Mod": np.mod,
    "Neg": np.negative,
    "Abs": np.abs,
    "Min": np.minimum,
    "Max": np.maximum,
    "Floor": np.floor,
    "Ceil": np.ceil,
    "Round": np.rint,
    "Sqrt": np.sqrt,
    "Reciprocal": np.reciprocal,
    "Equal": np.equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Not": np.logical_not,
    "And": np.logical_and,
    "Or": np.logical_or,
    "Xor": np.logical_xor,
    "IsNaN": np.isnan,
    "Where": np.where,
}
_TESTS = ("IsNaN", "Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual")


def _folds(*names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(fold: Callable[..., Any]) -> Callable[..., Any]:
        FOLDS.update(dict.fromkeys(names, fold))
        return fold

    return register


def _each(function: Callable[..., Any], *inputs: Known) -> np.ndarray:
    spread = np.broadcast_arrays(*(x.array for x in inputs))
    columns = (part.reshape(-1).tolist() for part in spread)
    return np.fromiter(map(function, *columns), object).reshape(spread[0].shape)


def _elementwise(name: str, ctx: Context, *inputs: Known, fmod: int = 0) -> Known:
    check_same_dtype(*inputs[name == "Where" :])
    dtype = "bool" if name in _TESTS else inputs[-1].dtype
    _small(np.broadcast_shapes(*(x.array.shape for x in inputs)))
    divisor = inputs[-1]
    if fmod or (name in ("Div", "Mod") and divisor.is_numeric and not divisor.array.all()):
        raise Declined
    if all(x.is_numeric for x in inputs):
        with np.errstate(all="ignore"):
            return Known(np.asarray(_NUMPY[name](*(x.array for x in inputs)), dtype), dtype)
    if name == "Reciprocal":
        return _elementwise("Div", ctx, Known(np.ones((), dtype), dtype), *inputs)
    if name not in shape_arithmetic.FUNCTIONS:
        raise Declined
    function = functools.partial(shape_arithmetic.computed, ctx, name, [x.dtype for x in inputs])
    return Known.holding(_each(function, *inputs), dtype)


def _combined(name: str, ctx: Context, *inputs: Known) -> Known:
    return functools.reduce(functools.partial(_elementwise, name, ctx), inputs)


def _reduced(
    name: str,
    ctx: Context,
    x: Known,
    axes: Given | None = None,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Known:
    if not x.array.size and name in ("Add", "Mul"):
        x = Known(np.full([1] * x.array.ndim, name == "Mul", x.dtype), x.dtype)
    if x.array.ndim != 1 or not x.array.size or noop_with_empty_axes or x.dtype == "bool":
        raise Declined
    for axis in [] if axes is None else _numbers(ctx, axes):
        axis_in(1, axis)
    parts = (Known(x.array[i : i + 1], x.dtype) for i in range(x.array.size))
    return _viewed(_combined(name, ctx, *parts), [1] * bool(keepdims))


for _name in _NUMPY:
    FOLDS[_name] = functools.partial(_combined if _name in ("Min", "Max") else _elementwise, _name)
FOLDS["Sum"] = functools.partial(_combined, "Add")
for _name, _step in {"Sum": "Add", "Prod": "Mul", "Min": "Min", "Max": "Max"}.items():
    FOLDS[f"Reduce{_name}"] = functools.partial(_reduced, _step)


@_folds("Pow")
def _power(ctx: Context, base: Known, exponent: Known) -> Known:
    is_single = exponent.is_numeric and exponent.array.shape in ((), base.array.shape[:1] and (1,))
    if is_single and exponent.items == [2]:
        return _elementwise("Mul", ctx, base, base)
    if is_single and exponent.items == [0.5] and is_float_type(base.dtype) and not base.is_numeric:
        return _elementwise("Sqrt", ctx, base)
    if not (base.is_numeric and exponent.is_numeric and is_float_type(base.dtype)):
        raise Declined
    with np.errstate(all="ignore"):
        return Known.holding(np.asarray(np.power(base.array, exponent.array)), base.dtype)


@_folds("Clip")
def _clip(ctx: Context, x: Known, min: Given | None = None, max: Given | None = None) -> Known:
    for name, bound in (("Max", min), ("Min", max)):
        if bound is not None:
            given = bound if isinstance(bound, Known) else Known(np.array(bound, x.dtype), x.dtype)
            x = _elementwise(name, ctx, x, _viewed(given, ()))
    return x


@_folds("Relu")
def _relu(ctx: Context, x: Known) -> Known:
    return _clip(ctx, x, 0)


@_folds("Cast")
def _cast(ctx: Context, x: Known, to: int, saturate: int = 1, round_mode: str = "up") -> Known:
    dtype = dtype_named(to)
    if x.is_numeric:
        with np.errstate(all="ignore"):
            return Known.of(x.array.astype(arrays.numpy_type(dtype)))
    if dtype in HALF_FLOATS:
        raise Declined
    items = _each(lambda item: shape_arithmetic.converted(ctx, item, x.dtype, dtype), x)
    return Known.holding(items, arithmetic_type(dtype))


def _numbers(ctx: Context, given: Given) -> list[Any]:
    if isinstance(given, Known) and not given.is_numeric:
        raise Declined
    return ctx.numbers(given, "input")


def _viewed(x: Known, shape: Sequence[Any]) -> Known:
    return Known(x.array.reshape(shape), x.dtype)


def _small(shape: Sequence[int]) -> Sequence[int]:
    if math.prod(shape) > MOST_ELEMENTS or min(shape, default=0) < 0:
        raise Declined
    return shape


@_folds("Reshape")
def _reshape(ctx: Context, x: Known, shape: Given, allowzero: int = 0) -> Known:
    return _viewed(x, shapes.reshaped(x.array.shape, _numbers(ctx, shape), allowzero))


@_folds("Squeeze")
def _squeeze(ctx: Context, x: Known, axes: Given | None = None) -> Known:
    listed = None if axes is None else _numbers(ctx, axes)
    return _viewed(x, shapes.squeezed(x.array.shape, listed or None))


@_folds("Unsqueeze")
def _unsqueeze(ctx: Context, x: Known, axes: Given) -> Known:
    return _viewed(x, shapes.unsqueezed(x.array.shape, _numbers(ctx, axes)))


@_folds("Flatten")
def _flatten(ctx: Context, x: Known, axis: int = 1) -> Known:
    return _viewed(x, shapes.flattened(ctx, x.array.shape, axis))


@_folds("Transpose")
def _transpose(ctx: Context, x: Known, perm: Sequence[int] | None = None) -> Known:
    return Known(x.array.transpose(perm), x.dtype)


@_folds("Concat")
def _concat(ctx: Context, *parts: Known, axis: int) -> Known:
    check_same_dtype(*parts)
    return Known.holding(np.concatenate([part.array for part in parts], axis), parts[0].dtype)


@_folds("Gather")
def _gather(ctx: Context, x: Known, indices: Known, axis: int = 0) -> Known:
    axis = axis_in(x.array.ndim, axis)
    before, size, after = x.array.shape[:axis], x.array.shape[axis], x.array.shape[axis + 1 :]
    places = _numbers(ctx, indices)
    if outside := [place for place in places if not -size <= place < size]:
        raise ValueError(f"index {outside[0]} is out of range for an axis of size {size}")
    taken = x.array.take(np.array(places, "int64"), axis)
    return Known.holding(taken.reshape(before + indices.array.shape + after), x.dtype)


@_folds("Slice")
def _slice(
    ctx: Context,
    x: Known,
    starts: Given,
    ends: Given,
    axes: Given | None = None,
    steps: Given | None = None,
) -> Known:
    given = [None if part is None else _numbers(ctx, part) for part in (starts, ends, axes, steps)]
    array = x.array
    for axis, start, length, step in shapes.slices(ctx, array.shape, *given):
        _small([length])
        array = array.take([start + step * i for i in range(length)], axis)
    return Known.holding(array, x.dtype)


@_folds("Split")
def _split(
    ctx: Context, x: Known, split: Given | None = None, axis: int = 0, num_outputs: int = 0
) -> tuple[Known, ...]:
    size = x.array.shape[axis_in(x.array.ndim, axis)]
    given = None if split is None else _numbers(ctx, split)
    ends = np.cumsum(shapes.pieces(ctx, size, given, num_outputs or len(ctx.wanted)))
    return tuple(Known.holding(part, x.dtype) for part in np.split(x.array, ends[:-1], axis))


@_folds("Expand")
def _expand(ctx: Context, x: Known, shape: Given) -> Known:
    wanted = np.broadcast_shapes(x.array.shape, tuple(_small(_numbers(ctx, shape))))
    return Known(np.broadcast_to(x.array, _small(wanted)), x.dtype)


@_folds("Tile")
def _tile(ctx: Context, x: Known, repeats: Given) -> Known:
    counts = _numbers(ctx, repeats)
    _small([a * b for a, b in zip(x.array.shape, counts, strict=True)])
    return Known(np.tile(x.array, counts), x.dtype)


@_folds("ConstantOfShape")
def _filled(ctx: Context, shape: Given, value: Known | None = None) -> Known:
    value = value or Known.of(np.float32(0))
    return _expand(ctx, _viewed(value, ()), shape)


@_folds("Range")
def _range(ctx: Context, start: Known, limit: Known, delta: Known, stash_type: int = 1) -> Known:
    first, end, step = (_numbers(ctx, x)[0] for x in (start, limit, delta))
    if is_float_type(start.dtype) or not step:
        raise Declined
    _small([max(-((first - end) // step), 0)])
    return Known.of(np.arange(first, end, step, dtype=start.dtype))
