"""Reductions over axes."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from relay_frontend.op import reduction

from .context import Context, Tensor, axis_of, rank_of
from .registry import converts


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
    dims = [dim] if isinstance(dim, int) else dim or range(rank_of(x))
    axes = tuple(sorted(axis_of(x, dim) for dim in dims))
    return reduction.reduce(x, function=function, axes=axes, keepdims=keepdim)


converts("sum", "sum.dim_IntList")(partial(reduce, "sum"))
converts("mean", "mean.dim")(partial(reduce, "mean"))
converts("prod", "prod.dim_int")(partial(reduce, "prod"))
converts("max", "amax")(partial(reduce, "max"))
converts("min", "amin")(partial(reduce, "min"))
converts("max.dim")(lambda *args: [reduce("max", *args), None])
converts("min.dim")(lambda *args: [reduce("min", *args), None])
