"""Norms, softmax and dropout, at inference."""

from collections.abc import Sequence
from typing import Any

from relay_frontend.op import normalization

from .context import Context, Size, Tensor, axis_of, rank_of, shape_of
from .reduction import variance_and_mean
from .registry import Refused, converts


@converts("batch_norm")
def batch_norm(
    ctx: Context,
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor,
    var: Tensor,
    training: bool,
    _momentum: float,
    eps: float,
    *_backend_flags: bool,
) -> Tensor:
    if training:
        return _with_own_statistics(ctx, x, weight, bias, eps)
    weight = ctx.full(shape_of(mean), 1) if weight is None else weight
    bias = ctx.full(shape_of(mean), 0) if bias is None else bias
    return normalization.batch_norm(x, mean, var, weight, bias, eps=eps)


@converts("native_batch_norm", "_native_batch_norm_legit")
def native_batch_norm(ctx: Context, *args: Any) -> list[Tensor | None]:
    return [batch_norm(ctx, *args), None, None]


@converts("_native_batch_norm_legit_no_training")
def batch_norm_no_training(ctx: Context, *args: Any) -> list[Tensor | None]:
    *tensors, momentum, eps = args
    return native_batch_norm(ctx, *tensors, False, momentum, eps)


@converts("_native_batch_norm_legit.no_stats")
def batch_norm_no_statistics(ctx: Context, x: Tensor, *rest: Any) -> list[Tensor | None]:
    return native_batch_norm(ctx, x, *rest[:2], None, None, *rest[2:])


def _with_own_statistics(
    ctx: Context, x: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float
) -> Tensor:
    """Batch norm as the instance norm of one image, whose first axis is the batch."""
    swap, channels = (1, 0, *range(2, rank_of(x))), shape_of(x)[1]
    single = ctx.permute(x, swap)
    result = group_norm(
        ctx, ctx.reshape(single, (1, *shape_of(single))), channels, weight, bias, eps
    )
    return ctx.permute(ctx.reshape(result, shape_of(single)), swap)


@converts("layer_norm")
def layer_norm(
    ctx: Context,
    x: Tensor,
    shape: Sequence[Size],
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
    *_backend_flags: bool,
) -> Tensor:
    return ctx.emit(normalization.layer_norm(x, weight, bias, len(shape), eps))


@converts("native_layer_norm")
def native_layer_norm(ctx: Context, x: Tensor, shape: Sequence[Size], *rest: Any) -> list[Tensor]:
    axes = range(rank_of(x) - len(shape), rank_of(x))
    return [layer_norm(ctx, x, shape, *rest), *_statistics(ctx, x, axes, rest[-1], keepdim=True)]


@converts("group_norm")
def group_norm(
    ctx: Context,
    x: Tensor,
    groups: int,
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
    *_backend_flags: bool,
) -> Tensor:
    if not isinstance(groups, int) or not isinstance(shape_of(x)[1], int):
        raise Refused("with a dynamic channel count")
    return ctx.emit(normalization.group_norm(x, weight, bias, groups, eps)) if shape_of(x)[1] else x


@converts("native_group_norm")
def native_group_norm(ctx: Context, x: Tensor, *rest: Any) -> list[Tensor]:
    weight, bias, batch, channels, pixels, groups, eps = rest
    grouped = ctx.reshape(x, (batch, groups, ctx.simplify(channels // groups * pixels)))
    result = group_norm(ctx, x, groups, weight, bias, eps)
    return [result, *_statistics(ctx, grouped, [2], eps, keepdim=False)]


@converts("instance_norm")
def instance_norm(ctx: Context, x: Tensor, *rest: Any) -> Tensor:
    weight, bias, _, _, uses_own_statistics, _, eps, _ = rest
    if uses_own_statistics:
        return group_norm(ctx, x, shape_of(x)[1], weight, bias, eps)
    return batch_norm(ctx, x, *rest)


def _statistics(
    ctx: Context, x: Tensor, axes: Sequence[int], eps: float, keepdim: bool
) -> list[Tensor]:
    """What a norm saves for its gradient: the mean, and the inverse of the deviation."""
    variance, mean = variance_and_mean(ctx, x, axes, correction=0, keepdim=keepdim)
    return [mean, ctx.apply("rsqrt", ctx.apply("add", variance, eps))]


@converts("softmax.int", "_softmax")
def softmax(ctx: Context, x: Tensor, dim: int, _dtype: Any, log: bool = False) -> Tensor:
    values = ctx.at_least_vector(ctx.cast(x))
    result = ctx.emit(normalization.softmax(values, axis=axis_of(x, dim), log=log))
    return ctx.reshape(result, shape_of(x))


@converts("log_softmax.int", "_log_softmax")
def log_softmax(ctx: Context, x: Tensor, dim: int, dtype: Any) -> Tensor:
    return softmax(ctx, x, dim, dtype, log=True)


@converts("dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout")
def dropout(ctx: Context, x: Tensor, p: float, train: bool) -> Tensor:
    if train and p:
        raise Refused("in training mode")
    return x
