"""Reductions, running totals and sorting."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from relay_frontend.op import indexing, reduction
from relay_frontend.pytorch.importer.converters.context import (
    Context,
    Size,
    Tensor,
    axis_of,
    rank_of,
    shape_of,
)
from relay_frontend.pytorch.importer.converters.registry import converts


def reduce(
    function: str,
    ctx: Context,
    x: Tensor,
    dim: int | Sequence[int] | None = None,
    keepdim: bool = False,
    **_dtype: Any,
) -> Tensor:
    x = ctx.cast(x)
    if rank_of(x) == 0:
        return x
    return reduction.reduce(x, function=function, axes=_axes(x, dim), keepdims=keepdim)


converts("sum", "sum.dim_IntList")(partial(reduce, "sum"))
converts("mean", "mean.dim")(partial(reduce, "mean"))
converts("prod", "prod.dim_int")(partial(reduce, "prod"))
converts("max", "amax")(partial(reduce, "max"))
converts("min", "amin")(partial(reduce, "min"))


def truth(function: str, ctx: Context, x: Tensor, dim: Any = None, keepdim: bool = False) -> Tensor:
    """`any` is a sum of booleans, and `all` their product."""
    flags = ctx.cast(x, "bool")
    if rank_of(x) and dim not in ([], ()):
        flags = ctx.emit(reduction.reduce(flags, function, _axes(x, dim), keepdim))
    return ctx.cast(flags)


converts("any", "any.dim", "any.dims")(partial(truth, "sum"))
converts("all", "all.dim", "all.dims")(partial(truth, "prod"))


def extreme(function: str, ctx: Context, x: Tensor, dim: int | None, keepdim: bool) -> list[Tensor]:
    """The values, and their places."""
    shape, axis = shape_of(x), axis_of(x, dim or 0)
    is_whole = dim is None or not shape
    values = ctx.reshape(x, (ctx.product(shape),)) if is_whole else x
    results = ctx.emit_all(reduction.arg_reduce(values, function, axis))
    dropped = () if is_whole else (*shape[:axis], *shape[axis + 1 :])
    kept = (1,) * len(shape) if is_whole else shape_of(results[0])
    return [ctx.reshape(result, kept if keepdim else dropped) for result in results]


converts("max.dim")(partial(extreme, "max"))
converts("min.dim")(partial(extreme, "min"))
converts("argmax")(lambda *args: extreme("max", *args)[1])
converts("argmin")(lambda *args: extreme("min", *args)[1])


@converts("var_mean.correction")
def variance_and_mean(
    ctx: Context, x: Tensor, dim: Any, *, correction: Any, keepdim: bool
) -> list[Tensor]:
    values = ctx.at_least_vector(x)
    axes, shape = _axes(values, dim), shape_of(values)
    mean = ctx.emit(reduction.reduce(values, "mean", axes, True))
    centred = ctx.apply("sub", values, mean)
    total = ctx.emit(reduction.reduce(ctx.apply("mul", centred, centred), "sum", axes, keepdim))
    count = ctx.product(shape[axis] for axis in axes)
    freedom = ctx.apply("relu", ctx.apply("sub", count, 1 if correction is None else correction))
    results = ctx.apply("div", total, freedom), mean
    return [ctx.reshape(result, shape_of(total) if rank_of(x) else ()) for result in results]


converts("var.correction")(lambda *args, **options: variance_and_mean(*args, **options)[0])


def running(function: str, ctx: Context, x: Tensor, dim: int, **_dtype: Any) -> Tensor:
    x = ctx.cast(x)
    return reduction.running(x, function, axis_of(x, dim)) if rank_of(x) else x


converts("cumsum")(partial(running, "sum"))
converts("cumprod")(partial(running, "prod"))


@converts("sort", "sort.stable")
def sort(
    ctx: Context, x: Tensor, dim: int, descending: bool, count: Size | None = None, **_stable: Any
) -> list[Tensor]:
    results = ctx.emit_all(
        indexing.sort(ctx.at_least_vector(x), axis_of(x, dim), descending, count)
    )
    return results if rank_of(x) else [ctx.reshape(result, ()) for result in results]


@converts("topk")
def topk(ctx: Context, x: Tensor, k: Size, dim: int, largest: bool, _sorted: bool) -> list[Tensor]:
    return sort(ctx, x, dim, largest, k if rank_of(x) else 1)


def _axes(x: Tensor, dim: int | Sequence[int] | None) -> tuple[int, ...]:
    dims = [dim] if isinstance(dim, int) else dim or range(rank_of(x))
    return tuple(sorted(axis_of(x, dim) for dim in dims))
