"""Pooling."""

from collections.abc import Sequence
from typing import Any

from relay_frontend.op import pooling

from .context import Context, Tensor, pair
from .registry import Refused, converts

Ints = Sequence[int]


@converts("max_pool2d")
def max_pool2d(
    ctx: Context,
    x: Tensor,
    kernel_size: Ints,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    ceil_mode: bool,
) -> Tensor:
    window = _window(kernel_size, stride, padding, ceil_mode)
    return ctx.windows(x, pooling.max_pool2d(ctx.batched(x), **window, dilation=pair(dilation)))


@converts("max_pool2d_with_indices")
def max_pool2d_with_indices(ctx: Context, *args: Any) -> list[Tensor | None]:
    return [max_pool2d(ctx, *args), None]


@converts("avg_pool2d")
def avg_pool2d(
    ctx: Context,
    x: Tensor,
    kernel_size: Ints,
    stride: Ints,
    padding: Ints,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor_override: int | None,
) -> Tensor:
    _require_floats(ctx)
    pooled = pooling.avg_pool2d(
        ctx.batched(x),
        **_window(kernel_size, stride, padding, ceil_mode),
        count_include_pad=count_include_pad,
        divisor_override=divisor_override,
    )
    return ctx.windows(x, pooled)


@converts("adaptive_avg_pool2d", "_adaptive_avg_pool2d")
def adaptive_avg_pool2d(ctx: Context, x: Tensor, output_size: Ints) -> Tensor:
    _require_floats(ctx)
    if not all(isinstance(size, int) for size in pair(output_size)):
        raise Refused("with a dynamic output size")
    pooled = pooling.adaptive_avg_pool2d(ctx.batched(x), output_size=pair(output_size))
    return ctx.windows(x, pooled)


def _window(kernel_size: Ints, stride: Ints, padding: Ints, ceil_mode: bool) -> dict[str, Any]:
    window = {
        "kernel_size": pair(kernel_size),
        "stride": pair(stride or kernel_size),
        "padding": pair(padding),
    }
    if not all(isinstance(size, int) for sizes in window.values() for size in sizes):
        raise Refused("with a dynamic window")
    return {**window, "ceil_mode": ceil_mode}


def _require_floats(ctx: Context) -> None:
    if not ctx.dtype.startswith("float"):
        raise Refused(f"with dtype {ctx.dtype}")
