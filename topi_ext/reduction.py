"""Sums, products and extremes over axes."""

from collections.abc import Callable, Sequence

import numpy as np
from tvm import te
from tvm.ir import Expr

from topi_ext import scalar
from topi_ext.sizes import shape_of, volume
from topi_ext.stage import dtype_of, over, require, stage

# A longer float32 sum is taken in float64: one term at a time, its error grows with its length.
_LONGEST_FLOAT32_SUM = 4096


def lowest(dtype: str) -> scalar.Scalar:
    return -np.inf if "float" in dtype else dtype != "bool" and int(np.iinfo(dtype).min)


def highest(dtype: str) -> scalar.Scalar:
    return np.inf if "float" in dtype else dtype == "bool" or int(np.iinfo(dtype).max)


def _reducer(
    combine: Callable[[Expr, Expr], Expr], identity: Callable[[str], scalar.Scalar]
) -> Callable[..., Expr]:
    return te.comm_reducer(
        lambda a, b: combine(a, b), lambda ty: scalar.constant(identity(str(ty)), str(ty))
    )


REDUCERS = {
    "sum": _reducer(scalar.add, lambda _: 0),
    "prod": _reducer(scalar.mul, lambda _: 1),
    "max": _reducer(scalar.maximum, lowest),
    "min": _reducer(scalar.minimum, highest),
}


def reduce(data: te.Tensor, function: str, axes: Sequence[int], keepdims: bool) -> te.Tensor:
    """`function` is "mean" or one of `REDUCERS`."""
    shape, dtype, axes = shape_of(data), dtype_of(data), sorted(axes)
    count = volume(shape[axis] for axis in axes)
    kept = [axis for axis in range(data.ndim) if keepdims or axis not in axes]
    result = [1 if axis in axes else shape[axis] for axis in kept]
    is_long = not isinstance(count, int) or count > _LONGEST_FLOAT32_SUM
    wide = "float64" if dtype == "float32" and function in ("sum", "mean") and is_long else dtype
    message = f"{function}: axes {tuple(axes)} of {data.shape} hold no element"
    requires = require(count > 0, message) if function in ("max", "min") else []

    def combined(*at: Expr) -> Expr:
        k = {axis: over(shape[axis]) for axis in axes}
        index = dict(zip(kept, at, strict=True)) | k
        value = data(*(index[axis] for axis in range(data.ndim))).astype(wide)
        reducer = REDUCERS["sum" if function == "mean" else function]
        return reducer(value, axis=list(k.values())) if k else value

    total = stage(result, combined, function, requires=requires)

    def element(*at: Expr) -> Expr:
        if function == "mean":
            return scalar.FUNCTIONS["div"](total(*at), scalar.constant(count, wide)).astype(dtype)
        return total(*at).astype(dtype)

    return stage(result, element, function) if function == "mean" or wide != dtype else total
