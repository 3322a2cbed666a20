"""Batch norm, softmax and dropout, at inference."""

from typing import Any

from relay_frontend.op import normalization

from .context import Context, Tensor, axis_of, rank_of, shape_of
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
        raise Refused("with the batch's own statistics")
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


@converts("softmax.int", "_softmax")
def softmax(ctx: Context, x: Tensor, dim: int, _dtype: Any, log: bool = False) -> Tensor:
    values = ctx.cast(x) if rank_of(x) else ctx.reshape(ctx.cast(x), (1,))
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
