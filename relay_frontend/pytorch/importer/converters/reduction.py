"""Reductions, running totals, sorting and counting."""

from functools import partial
from typing import Any

import torch

from relay_frontend.importing import counting, reducing, reshaping
from relay_frontend.importing.builder import Refused
from relay_frontend.importing.reducing import Dims
from relay_frontend.importing.tensors import Operand, Tensor, dtype_of, rank_of, shape_of
from relay_frontend.op import indexing, reduction
from relay_frontend.pytorch.importer.converters.interface import Context, converts
from topi_ext.language.sizes import Size


def reduce(
    function: str, ctx: Context, x: Tensor, dim: Dims = None, keepdim: bool = False, **_dtype: Any
) -> Tensor:
    return reducing.reduce(ctx, ctx.cast(x), function, dim, keepdim)


converts("sum", "sum.dim_IntList")(partial(reduce, "sum"))
converts("mean", "mean.dim")(partial(reduce, "mean"))
converts("prod", "prod.dim_int")(partial(reduce, "prod"))
converts("max", "amax")(partial(reduce, "max"))
converts("min", "amin")(partial(reduce, "min"))


def truth(
    function: str, ctx: Context, x: Tensor, dim: Dims = None, keepdim: bool = False
) -> Tensor:
    """`any` is a sum of booleans, and `all` their product."""
    flags = ctx.cast(x, "bool")
    if dim not in ([], ()):
        flags = reducing.reduce(ctx, flags, function, dim, keepdim)
    return ctx.cast(flags)


converts("any", "any.dim", "any.dims")(partial(truth, "sum"))
converts("all", "all.dim", "all.dims")(partial(truth, "prod"))


def extreme(function: str, ctx: Context, x: Tensor, dim: int | None, keepdim: bool) -> list[Tensor]:
    return reducing.extreme(ctx, x, function, dim, keepdim)


converts("max.dim")(partial(extreme, "max"))
converts("min.dim")(partial(extreme, "min"))
converts("argmax")(lambda *args: extreme("max", *args)[1])
converts("argmin")(lambda *args: extreme("min", *args)[1])


@converts("var_mean.correction")
def variance_and_mean(
    ctx: Context, x: Tensor, dim: Dims, *, correction: Operand | None, keepdim: bool
) -> list[Tensor]:
    return reducing.variance_and_mean(ctx, x, dim, 1 if correction is None else correction, keepdim)


converts("var.correction")(lambda *args, **options: variance_and_mean(*args, **options)[0])


def running(function: str, ctx: Context, x: Tensor, dim: int, **_dtype: Any) -> Tensor:
    return reducing.running(ctx, ctx.cast(x), function, dim)


converts("cumsum")(partial(running, "sum"))
converts("cumprod")(partial(running, "prod"))


@converts("sort", "sort.stable")
def sort(ctx: Context, x: Tensor, dim: int, descending: bool, **_stable: Any) -> list[Tensor]:
    return reducing.sort(ctx, x, dim, descending)


@converts("topk")
def topk(ctx: Context, x: Tensor, k: Size, dim: int, largest: bool, _sorted: bool) -> list[Tensor]:
    return reducing.sort(ctx, x, dim, largest, k if rank_of(x) else 1)


@converts("kthvalue")
def kthvalue(ctx: Context, x: Tensor, k: Size, dim: int, keepdim: bool) -> list[Tensor]:
    return counting.along(ctx, partial(reduction.kth_value, k=k), x, dim, keepdim)


def median(ctx: Context, x: Tensor, dim: int, keepdim: bool, ignores_nan: bool) -> list[Tensor]:
    return counting.along(ctx, partial(reduction.median, ignores_nan=ignores_nan), x, dim, keepdim)


converts("median.dim")(partial(median, ignores_nan=False))
converts("nanmedian.dim")(partial(median, ignores_nan=True))
converts("median")(partial(counting.median_of_all, ignores_nan=False))
converts("nanmedian")(partial(counting.median_of_all, ignores_nan=True))


def unique(order: str, ctx: Context, x: Tensor, dim: int | None = None) -> list[Tensor]:
    """On a CPU PyTorch always sorts. A result that was not asked for is an empty vector."""
    found = counting.distinct(ctx, x, dim, order)
    inverse = ctx.reshape(found.inverse, shape_of(x)) if dim is None else found.inverse
    results = [found.values, inverse, found.counts][: len(ctx.traced)]
    for place, traced in enumerate(ctx.traced[1:], 1):
        if [size if isinstance(size, int) else None for size in traced.shape] == [0]:
            results[place] = ctx.full((0,), 0, "int64")
    return results


converts("_unique", "_unique2")(lambda ctx, x, *_: unique("sorted", ctx, x))
converts("unique_dim")(lambda ctx, x, dim, *_: unique("sorted", ctx, x, dim))
converts("unique_consecutive")(lambda ctx, x, _inverse, _counts, dim: unique("runs", ctx, x, dim))


@converts("bincount")
def bincount(ctx: Context, x: Tensor, weights: Tensor | None, minlength: Size) -> Tensor:
    if "int" not in dtype_of(x):
        raise ValueError(f"the input must hold integers, not {dtype_of(x)}")
    if weights is None or ctx.same(ctx.product(shape_of(x)), 0):  # PyTorch then ignores them
        return counting.bincount(ctx, x, None, minlength)
    dtype = "float32" if ctx.traced_args[1].dtype == torch.float32 else "float64"
    return counting.bincount(ctx, x, ctx.cast(weights, dtype), minlength)


@converts("histc")
def histc(ctx: Context, x: Tensor, bins: Size, low: Operand, high: Operand) -> Tensor:
    if (dtype := ctx.traced.dtype) not in (torch.float32, torch.float64):
        raise Refused(f"of {str(dtype).removeprefix('torch.')}")
    if not (isinstance(low, int | float) and isinstance(high, int | float)):
        raise Refused("whose min or max is dynamic")
    flat = reshaping.flatten(ctx, ctx.harmless_if_unused(ctx.at_least_vector(x), 0))
    return indexing.histogram(flat, bins, float(low), float(high))
