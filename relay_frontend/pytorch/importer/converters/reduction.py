"""Reductions, running totals and sorting."""

from functools import partial
from typing import Any

from relay_frontend.importing import (
    reducing,
)
from relay_frontend.importing.reducing import Dims
from relay_frontend.importing.tensors import Operand, Tensor, rank_of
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
