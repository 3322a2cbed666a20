"""Operators that rescale their input by statistics."""

from tvm import te, tirx
from tvm.ir import Expr

from topi_ext.exponential import exp
from topi_ext.movement import broadcast_read
from topi_ext.reduction import fold, reduce
from topi_ext.scalar import like
from topi_ext.sizes import shape_of
from topi_ext.stage import Role, check_rank, require_equal, stage


def norm_scale(variance: te.Tensor, weight: te.Tensor, eps: float) -> te.Tensor:
    """What a batch norm multiplies each channel by."""
    return stage(
        shape_of(variance),
        lambda c: weight(c) / tirx.sqrt(variance(c) + like(eps, variance(c))),
        "scale",
    )


def batch_norm(
    data: te.Tensor,
    mean: te.Tensor,
    variance: te.Tensor,
    weight: te.Tensor,
    bias: te.Tensor,
    eps: float,
) -> te.Tensor:
    """Inference only, with the channels along axis 1."""
    shape, requires = shape_of(data), []
    for vector in (mean, variance, weight, bias):
        check_rank(vector, 1, "batch_norm: each statistic")
        message = f"batch_norm: {vector.shape[0]} statistics do not fit {shape[1]} channels"
        requires += require_equal(vector.shape[0], shape[1], message)
    scale = norm_scale(variance, weight, eps)
    return stage(
        shape,
        lambda *at: (data(*at) - mean(at[1])) * scale(at[1]) + bias(at[1]),
        "batch_norm",
        requires=requires,
    )


def softmax(data: te.Tensor, axis: int, log: bool = False) -> te.Tensor:
    shape = shape_of(data)
    peak = fold(data, "max", [axis], keepdims=True)

    def shifted(*at: Expr) -> Expr:
        return data(*at) - broadcast_read(peak, at)

    powers = stage(shape, lambda *at: exp(shifted(*at)), "powers", None if log else Role.TABLE)
    total = reduce(powers, "sum", [axis], keepdims=True)
    if log:
        return stage(
            shape, lambda *at: shifted(*at) - tirx.log(broadcast_read(total, at)), "softmax"
        )
    return stage(shape, lambda *at: powers(*at) / broadcast_read(total, at), "softmax")
