"""Pooling, in one to three dimensions."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from relay_frontend.importing.builder import Refused
from relay_frontend.importing.tensors import (
    Tensor,
)
from relay_frontend.importing.windows import (
    batched,
    batched_as,
    per_axis,
    window_options,
)
from relay_frontend.op import pooling
from relay_frontend.pytorch.importer.converters.interface import Context, converts
from topi_ext.language.sizes import Shape

Ints = Sequence[int]


def max_pool(
    axes: int,
    ctx: Context,
    x: Tensor,
    kernel_size: Ints,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    ceil_mode: bool,
) -> list[Tensor]:
    window = window_options(
        axes,
        kernel_size=kernel_size,
        stride=stride or kernel_size,
        padding=padding,
        dilation=dilation,
    )
    results = ctx.emit_all(
        pooling.max_pool(batched(ctx, x, axes + 2), **window, ceil_mode=ceil_mode)
    )
    return [batched_as(ctx, x, result, axes + 2) for result in results]


def avg_pool(
    axes: int,
    ctx: Context,
    x: Tensor,
    kernel_size: Ints,
    stride: Ints,
    padding: Ints,
    *options: Any,
) -> Tensor:
    _require_floats(ctx)
    window = window_options(
        axes, kernel_size=kernel_size, stride=stride or kernel_size, padding=padding
    )
    pooled = pooling.avg_pool(batched(ctx, x, axes + 2), *window.values(), *options)
    return batched_as(ctx, x, pooled, axes + 2)


def adaptive_avg_pool(axes: int, ctx: Context, x: Tensor, size: Shape) -> Tensor:
    _require_floats(ctx)
    pooled = pooling.adaptive_avg_pool(batched(ctx, x, axes + 2), per_axis(size, axes))
    return batched_as(ctx, x, pooled, axes + 2)


def adaptive_max_pool(axes: int, ctx: Context, x: Tensor, size: Shape) -> list[Tensor]:
    pooled = pooling.adaptive_max_pool(batched(ctx, x, axes + 2), per_axis(size, axes))
    return [batched_as(ctx, x, result, axes + 2) for result in ctx.emit_all(pooled)]


def _peaks(*args: Any) -> Tensor:
    return max_pool(*args)[0]


def _require_floats(ctx: Context) -> None:
    if not ctx.dtype.startswith("float"):
        raise Refused(f"with dtype {ctx.dtype}")


for _n in (1, 2, 3):
    converts(f"max_pool{_n}d")(partial(_peaks, _n))
    converts(f"max_pool{_n}d_with_indices")(partial(max_pool, _n))
    converts(f"avg_pool{_n}d")(partial(avg_pool, _n))
    converts(f"adaptive_avg_pool{_n}d", f"_adaptive_avg_pool{_n}d")(partial(adaptive_avg_pool, _n))
    converts(f"adaptive_max_pool{_n}d")(partial(adaptive_max_pool, _n))
