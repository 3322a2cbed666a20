"""Operators that rescale their input by statistics."""

from collections.abc import Callable, Sequence

from tvm import te, tirx
from tvm.ir import Expr

from topi_ext.language.expressions import dtype_of, over
from topi_ext.language.requirements import check_rank, require_equal
from topi_ext.language.sizes import Size, shape_of, static, volume
from topi_ext.language.stage import Role, in_strips, stage
from topi_ext.scalars.arithmetic import constant, libm, like
from topi_ext.scalars.exponential import exp
from topi_ext.tensor.movement import broadcast_read, channels_last, in_layout
from topi_ext.tensor.reduction import (
    channel_sums,
    dtype_for_mean,
    dtype_for_sum,
    exact_line_sums,
    fold,
    line_sums,
    reduce,
)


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
    shape = shape_of(data)
    requires = []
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


def batch_statistics(data: te.Tensor, layout: str = "NCHW") -> tuple[te.Tensor, te.Tensor]:
    """Each channel's mean and variance over the whole batch."""
    image = channels_last(data, layout)
    dtype = dtype_of(data)

    def mean_of(total: te.Tensor) -> te.Tensor:
        return _means(total, total, volume(shape_of(image)[:-1]), dtype, lambda mean: mean)

    mean = mean_of(channel_sums(image, exact_line_sums))
    centred = stage(image.shape, lambda *at: image(*at) - mean(at[-1]), "centred")
    return mean, mean_of(channel_sums(_squared(centred)))


def layer_norm(
    data: te.Tensor, weight: te.Tensor | None, bias: te.Tensor | None, axes: int, eps: float
) -> te.Tensor:
    """Over the last `axes` axes."""
    shape = shape_of(data)
    dtype = dtype_of(data)
    first = data.ndim - axes
    last = range(first, data.ndim)
    count = volume(shape[first:])

    def mean_of(values: te.Tensor, finish: Callable[[Expr], Expr]) -> te.Tensor:
        total = fold(values, "sum", last, False, dtype_for_sum(dtype, count))
        return _means(total, total, count, dtype, finish)

    def origin(*at: Expr) -> Expr:
        is_there = isinstance(count, int) and count > 0
        return data(*at[:first], *[0] * axes) if is_there else constant(0, dtype)

    # Summed from the row's first element, a flat row has an exact mean, and so comes out as zeros.
    offset = mean_of(stage(shape, lambda *at: data(*at) - origin(*at), "shifted"), lambda m: m)
    mean = stage(offset.shape, lambda *at: origin(*at) + offset(*at), "mean", Role.TABLE)
    centred = stage(shape, lambda *at: data(*at) - mean(*at[:first]), "centred")
    scale = mean_of(_squared(centred), lambda variance: _inverse_deviation(variance, eps))

    def element(*at: Expr) -> Expr:
        return _affine(centred(*at) * scale(*at[:first]), weight, bias, at[first:])

    return in_strips(stage(shape, element, "layer_norm"), first)


def group_norm(
    data: te.Tensor,
    weight: te.Tensor | None,
    bias: te.Tensor | None,
    groups: int,
    eps: float,
    layout: str = "NCHW",
) -> te.Tensor:
    """With a group for each channel, this is instance norm."""
    image = channels_last(data, layout)
    dtype = dtype_of(data)
    batch, *sizes, channels = shape = shape_of(image)
    members = static(channels, "group_norm: the channel count") // groups
    if members * groups != channels:
        raise ValueError(f"group_norm: cannot split {channels} channels into {groups} groups")

    def mean_of(lines: te.Tensor, finish: Callable[[Expr], Expr]) -> te.Tensor:
        """For each channel, that of its group."""
        count = volume([*sizes, members])
        by_channel = fold(lines, "sum", [1][: len(sizes)], False, dtype_for_mean(dtype))

        def group_total(n: Expr, group: Expr) -> Expr:
            k = over(members)
            return te.sum(by_channel(n, group * members + k), axis=k)

        total = stage([batch, groups], group_total, "groups")
        return _means(by_channel, lambda n, c: total(n, c // members), count, dtype, finish)

    mean = mean_of(exact_line_sums(image), lambda mean: mean)
    centred = stage(shape, lambda *at: image(*at) - mean(at[0], at[-1]), "centred")
    squares = line_sums(_squared(centred))
    scale = mean_of(squares, lambda variance: _inverse_deviation(variance, eps))

    def element(*at: Expr) -> Expr:
        return _affine(centred(*at) * scale(at[0], at[-1]), weight, bias, at[-1:])

    return in_layout(stage(shape, element, "group_norm"), layout)


def softmax(data: te.Tensor, axis: int, log: bool = False) -> te.Tensor:
    shape = shape_of(data)
    peak = fold(data, "max", [axis], keepdims=True)

    def shifted(*at: Expr) -> Expr:
        return data(*at) - broadcast_read(peak, at)

    def total(term: Callable[..., Expr], role: Role | None = None) -> tuple[te.Tensor, te.Tensor]:
        terms = stage(shape, term, "powers", role)
        return terms, reduce(terms, "sum", [axis], keepdims=True)

    zero, one = (constant(number, dtype_of(data)) for number in (0, 1))
    if log:  # a peak's term is 1, which would swallow small ones
        _, peaks = total(lambda *at: tirx.Select(shifted(*at) >= zero, one, zero))
        _, rest = total(lambda *at: tirx.Select(shifted(*at) >= zero, zero, exp(shifted(*at))))
    else:
        powers, rest = total(lambda *at: exp(shifted(*at)), Role.TABLE)

    def finish(*at: Expr) -> Expr:
        return libm("log1p", tirx.Add(peaks(*at) - one, rest(*at))) if log else one / rest(*at)

    factor = stage(rest.shape, finish, "factor", Role.TABLE)

    def element(*at: Expr) -> Expr:
        own = broadcast_read(factor, at)
        return shifted(*at) - own if log else powers(*at) * own

    return in_strips(stage(shape, element, "softmax"), axis)


def _means(
    likeness: te.Tensor,
    total: Callable[..., Expr],
    count: Size,
    dtype: str,
    finish: Callable[[Expr], Expr],
) -> te.Tensor:
    def element(*at: Expr) -> Expr:
        return finish(tirx.Div(total(*at), constant(count, dtype_of(likeness)))).astype(dtype)

    return stage(likeness.shape, element, "mean", Role.TABLE)


def _squared(data: te.Tensor) -> te.Tensor:
    return stage(data.shape, lambda *at: data(*at) * data(*at), "squared")


def _inverse_deviation(variance: Expr, eps: float) -> Expr:
    return like(1, variance) / tirx.sqrt(variance + like(eps, variance))


def _affine(
    value: Expr, weight: te.Tensor | None, bias: te.Tensor | None, at: Sequence[Expr]
) -> Expr:
    value = value if weight is None else value * weight(*at)
    return value if bias is None else value + bias(*at)
