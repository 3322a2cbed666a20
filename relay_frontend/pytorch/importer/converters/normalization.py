"""Norms, softmax and dropout."""

from collections.abc import Sequence
from typing import Any

import torch

from relay_frontend.importing import (
    reducing,
)
from relay_frontend.importing.builder import Refused
from relay_frontend.importing.tensors import (
    Tensor,
    axis_of,
    rank_of,
    shape_of,
)
from relay_frontend.op import normalization
from relay_frontend.pytorch.importer.converters.interface import Context, converts
from topi_ext.language.sizes import Shape


@converts("native_batch_norm", "_native_batch_norm_legit")
def batch_norm(
    ctx: Context, x: Tensor, weight: Tensor | None, bias: Tensor | None, *rest: Any
) -> list[Tensor]:
    """The result, and for its gradient the mean and the inverse of the deviation."""
    mean, variance, training, _momentum, eps, *_backend_flags = rest
    if training:
        mean, variance = ctx.emit_all(normalization.batch_statistics(x))
    results = _normalized(ctx, x, weight, bias, mean, variance, eps)
    if not training and not isinstance(ctx.traced, torch.Tensor) and not ctx.traced[1].numel():
        results[1:] = [ctx.full((0,), 0)] * 2  # on a CPU, PyTorch saves nothing then
    return results


converts("batch_norm")(lambda *args: batch_norm(*args)[0])


@converts("_native_batch_norm_legit_no_training")
def batch_norm_no_training(ctx: Context, *args: Any) -> list[Tensor]:
    *tensors, momentum, eps = args
    return batch_norm(ctx, *tensors, False, momentum, eps)


@converts("_native_batch_norm_legit.no_stats")
def batch_norm_no_statistics(ctx: Context, x: Tensor, *rest: Any) -> list[Tensor]:
    return batch_norm(ctx, x, *rest[:2], None, None, *rest[2:])


@converts("_native_batch_norm_legit_functional")
def batch_norm_with_updates(ctx: Context, x: Tensor, *rest: Any) -> list[Tensor]:
    """`batch_norm`'s results, and the new running statistics."""
    weight, bias, running_mean, running_variance, training, momentum, eps = rest
    if not training:
        return [*batch_norm(ctx, x, *rest), running_mean, running_variance]
    mean, variance = ctx.emit_all(normalization.batch_statistics(x))
    count = ctx.product((shape_of(x)[0], *shape_of(x)[2:]))
    unbiased = ctx.apply("div", ctx.apply("mul", variance, count), count - 1)
    updated = (
        ctx.apply("add", ctx.apply("mul", old, 1 - momentum), ctx.apply("mul", new, momentum))
        for old, new in ((running_mean, mean), (running_variance, unbiased))
    )
    return [*_normalized(ctx, x, weight, bias, mean, variance, eps), *updated]


def _normalized(ctx: Context, x: Tensor, *rest: Any) -> list[Tensor]:
    weight, bias, mean, variance, eps = rest
    weight = ctx.full(shape_of(mean), 1) if weight is None else weight
    bias = ctx.full(shape_of(mean), 0) if bias is None else bias
    result = normalization.batch_norm(x, mean, variance, weight, bias, eps=eps)
    return [result, mean, ctx.apply("rsqrt", ctx.apply("add", variance, eps))]


@converts("layer_norm")
def layer_norm(
    ctx: Context,
    x: Tensor,
    shape: Shape,
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
    *_backend_flags: bool,
) -> Tensor:
    return ctx.emit(normalization.layer_norm(x, weight, bias, len(shape), eps))


@converts("native_layer_norm")
def native_layer_norm(ctx: Context, x: Tensor, shape: Shape, *rest: Any) -> list[Tensor]:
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
    return batch_norm(ctx, x, *rest)[0]


def _statistics(
    ctx: Context, x: Tensor, axes: Sequence[int], eps: float, keepdim: bool
) -> list[Tensor]:
    """What a norm saves for its gradient: the mean, and the inverse of the deviation."""
    variance, mean = reducing.variance_and_mean(ctx, x, axes, correction=0, keepdims=keepdim)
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
