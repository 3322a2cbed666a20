"""Sums, products and extremes over axes."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
from tvm import te, tirx
from tvm.ir import Expr

from topi_ext.language.expressions import dtype_of, over
from topi_ext.language.requirements import Requirement, require
from topi_ext.language.sizes import Shape, Size, as_index, shape_of, shape_text, volume
from topi_ext.language.stage import Role, stage
from topi_ext.scalars import arithmetic
from topi_ext.tensor.movement import replaced

# A longer float32 sum is taken in float64: one term at a time, its error grows with its length.
_LONGEST_FLOAT32_SUM = 1024


def lowest(dtype: str) -> arithmetic.Scalar:
    return -np.inf if "float" in dtype else dtype != "bool" and int(np.iinfo(dtype).min)


def highest(dtype: str) -> arithmetic.Scalar:
    return np.inf if "float" in dtype else dtype == "bool" or int(np.iinfo(dtype).max)


_COMBINERS = {
    "sum": arithmetic.add,
    "prod": arithmetic.mul,
    "max": arithmetic.maximum,
    "min": arithmetic.minimum,
}
IDENTITIES: dict[str, Callable[[str], arithmetic.Scalar]] = {
    "sum": lambda _: 0,
    "prod": lambda _: 1,
    "max": lowest,
    "min": highest,
}


def _reducer(function: str) -> Callable[..., Expr]:
    return te.comm_reducer(
        lambda a, b: _COMBINERS[function](a, b),
        lambda ty: arithmetic.constant(IDENTITIES[function](str(ty)), str(ty)),
    )


REDUCERS = {function: _reducer(function) for function in _COMBINERS}


def dtype_for_sum(dtype: str, terms: Size) -> str:
    is_long = not isinstance(terms, int) or terms > _LONGEST_FLOAT32_SUM
    return "float64" if dtype == "float32" and is_long else dtype


def dtype_for_mean(dtype: str) -> str:
    """In float64 the mean of equal numbers is exact, so that a flat map has no variance."""
    return "float64" if dtype == "float32" else dtype


def fold(
    data: te.Tensor,
    function: str,
    axes: Sequence[int],
    keepdims: bool,
    dtype: str | None = None,
    requires: Iterable[Requirement] = (),
) -> te.Tensor:
    """One of `REDUCERS` in `dtype`, which gives its identity where the axes are empty."""
    shape = shape_of(data)
    kept = [axis for axis in range(data.ndim) if keepdims or axis not in axes]

    def combined(*at: Expr) -> Expr:
        k = {axis: over(shape[axis]) for axis in sorted(axes)}
        index = dict(zip(kept, at, strict=True)) | k
        value = data(*(index[axis] for axis in range(data.ndim))).astype(dtype or dtype_of(data))
        return REDUCERS[function](value, axis=list(k.values())) if k else value

    result = [1 if axis in axes else shape[axis] for axis in kept]
    return stage(result, combined, function, requires=requires)


def line_sums(image: te.Tensor) -> te.Tensor:
    """Over the axes between the second and the last. Threads can share these."""
    axes = range(2, image.ndim - 1)
    terms = volume(shape_of(image)[2:-1])
    return fold(image, "sum", axes, False, dtype_for_sum(dtype_of(image), terms))


def exact_line_sums(image: te.Tensor) -> te.Tensor:
    """`line_sums` in float64, exact for a flat line. Summing from its first pixel is faster."""
    plain = line_sums(image)
    terms = volume(shape_of(image)[2:-1])
    if dtype_of(plain) != "float32" or terms <= 1:
        return plain

    def first(*at: Expr) -> Expr:
        return image(*at[:2], *[0] * (image.ndim - 3), at[-1])

    rest = line_sums(stage(image.shape, lambda *at: image(*at) - first(*at), "shifted"))

    def element(*at: Expr) -> Expr:
        return first(*at).astype("float64") * terms + rest(*at).astype("float64")

    return stage(rest.shape, element, "lines")


def channel_sums(
    image: te.Tensor, of_lines: Callable[[te.Tensor], te.Tensor] = line_sums
) -> te.Tensor:
    """Over all but the last axis, in float64."""
    return fold(of_lines(image), "sum", range(min(image.ndim - 1, 2)), False, "float64")


def first_position(
    extents: Shape, matches: Callable[[Sequence[Expr]], Expr], position: Callable[..., Expr]
) -> Expr:
    """The least `position(k)` of all `k` within `extents` that match."""
    k = [over(extent) for extent in extents]
    at = [axis.var for axis in k]
    none = arithmetic.constant(highest("int64"), "int64")
    return te.min(tirx.Select(matches(at), as_index(position(at)), none), axis=k)


def is_peak(value: Expr, peak: Expr) -> Expr:
    """Whether `value` is what a maximum or a minimum gave. Any NaN would have been that."""
    return te.any(arithmetic.compare(tirx.EQ, value, peak), arithmetic.is_nan(value))


def arg_reduce(data: te.Tensor, function: str, axis: int) -> tuple[te.Tensor, te.Tensor]:
    """The "max" or "min" along `axis`, which is kept, and the first place that holds it."""
    peak = reduce(data, function, [axis], keepdims=True)

    def place(*at: Expr) -> Expr:
        def matches(k: Sequence[Expr]) -> Expr:
            return is_peak(data(*replaced(at, axis, k[0])), peak(*at))

        return first_position([shape_of(data)[axis]], matches, lambda k: k[0])

    return peak, stage(peak.shape, place, f"arg{function}")


def running(data: te.Tensor, function: str, axis: int) -> te.Tensor:
    """One of `REDUCERS`, of each element and those before it along `axis`."""
    dtype = dtype_of(data)
    wide = "float64" if dtype == "float32" else dtype  # as PyTorch accumulates

    def total(*at: Expr) -> Expr:
        k = over(at[axis] + 1)
        return REDUCERS[function](data(*replaced(at, axis, k.var)).astype(wide), axis=k)

    totals = stage(data.shape, total, f"cum{function}", Role.SCAN)
    return stage(data.shape, lambda *at: totals(*at).astype(dtype), "cast")


def reduce(data: te.Tensor, function: str, axes: Sequence[int], keepdims: bool) -> te.Tensor:
    """`function` is "mean" or one of `REDUCERS`."""
    dtype = dtype_of(data)
    count = volume(shape_of(data)[axis] for axis in axes)
    if function not in ("sum", "mean"):
        message = f"{function}: axes {tuple(axes)} of {shape_text(data.shape)} hold no element"
        requires = [] if function == "prod" else require(count > 0, message)
        return fold(data, function, axes, keepdims, requires=requires)
    wide = dtype_for_mean(dtype) if function == "mean" else dtype_for_sum(dtype, count)
    total = fold(data, "sum", axes, keepdims, wide)

    def element(*at: Expr) -> Expr:
        divisor = arithmetic.constant(count, dtype_of(total))
        return (tirx.Div(total(*at), divisor) if function == "mean" else total(*at)).astype(dtype)

    return stage(total.shape, element, function)
