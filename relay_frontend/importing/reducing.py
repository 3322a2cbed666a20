"""Reductions, running totals and sorts, over any axes of a tensor or of a scalar."""

from collections.abc import Sequence

from relay_frontend.importing.builder import Builder
from relay_frontend.importing.reshaping import flatten
from relay_frontend.importing.tensors import Operand, Tensor, axis_of, rank_of, shape_of
from relay_frontend.op import indexing, reduction
from topi_ext.language.sizes import Size

Dims = int | Sequence[int] | None  # None and an empty list mean every axis


def reduce(builder: Builder, x: Tensor, function: str, dims: Dims, keepdims: bool) -> Tensor:
    """In the dtype of `x`."""
    if rank_of(x) == 0:
        return x
    return builder.emit(reduction.reduce(x, function, _axes(x, dims), keepdims))


def extreme(
    builder: Builder, x: Tensor, function: str, dim: int | None, keepdims: bool
) -> list[Tensor]:
    """The values and their places: with no `dim`, in the flattened tensor."""
    shape = shape_of(x)
    axis = axis_of(x, dim or 0)
    is_whole = dim is None or not shape
    values = flatten(builder, x) if is_whole else x
    results = builder.emit_all(reduction.arg_reduce(values, function, axis))
    dropped = () if is_whole else (*shape[:axis], *shape[axis + 1 :])
    kept = (1,) * len(shape) if is_whole else shape_of(results[0])
    return [builder.reshape(result, kept if keepdims else dropped) for result in results]


def variance_and_mean(
    builder: Builder, x: Tensor, dims: Dims, correction: Operand, keepdims: bool
) -> list[Tensor]:
    """The variance divides by the count less `correction`."""
    values = builder.at_least_vector(x)
    axes = _axes(values, dims)
    mean = reduce(builder, values, "mean", axes, keepdims=True)
    centred = builder.apply("sub", values, mean)
    total = reduce(builder, builder.apply("mul", centred, centred), "sum", axes, keepdims)
    count = builder.product(shape_of(values)[axis] for axis in axes)
    freedom = builder.apply("relu", builder.apply("sub", count, correction))
    results = builder.apply("div", total, freedom), mean
    return [builder.reshape(result, shape_of(total) if rank_of(x) else ()) for result in results]


def running(builder: Builder, x: Tensor, function: str, dim: int) -> Tensor:
    return builder.emit(reduction.running(x, function, axis_of(x, dim))) if rank_of(x) else x


def sort(
    builder: Builder, x: Tensor, dim: int, descending: bool, count: Size | None = None
) -> list[Tensor]:
    """The first `count` values and their places. Equal values keep their order."""
    vector = builder.at_least_vector(x)
    results = builder.emit_all(indexing.sort(vector, axis_of(x, dim), descending, count))
    return results if rank_of(x) else [builder.reshape(result, ()) for result in results]


def _axes(x: Tensor, dims: Dims) -> tuple[int, ...]:
    listed = [dims] if isinstance(dims, int) else dims or range(rank_of(x))
    return tuple(sorted(axis_of(x, dim) for dim in listed))
