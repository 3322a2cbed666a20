"""Norms and softmax."""

from relay_frontend.expr import reductions
from relay_frontend.expr.operands import Call, Ints
from relay_frontend.expr.tree import reading
from relay_frontend.expr.values import TupleWrapper
from relay_frontend.importing import windows
from relay_frontend.importing.tensors import Tensor, rank_of, shape_of
from relay_frontend.op import movement
from relay_frontend.op import normalization as op


def batch_norm(
    data: Tensor,
    gamma: Tensor,
    beta: Tensor,
    moving_mean: Tensor,
    moving_var: Tensor,
    axis: int = 1,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> TupleWrapper:
    """For inference: the result, and the two statistics as they came."""
    call, axis = _along("nn.batch_norm", data, axis)
    weight, bias = _affine(call, data, axis, gamma, beta, center, scale)
    mean = call.vector("moving_mean", moving_mean, data, axis)
    variance = call.vector("moving_var", moving_var, data, axis)
    weight = call.full(shape_of(mean), 1) if weight is None else weight
    bias = call.full(shape_of(mean), 0) if bias is None else bias
    x = _moved(call, data, axis, 1) if rank_of(data) > 1 else call.with_rank(data, 2)
    y = call.emit(op.batch_norm(x, mean, variance, weight, bias, eps=epsilon))
    y = _moved(call, y, 1, axis) if rank_of(data) > 1 else call.reshape(y, shape_of(data))
    return TupleWrapper([reading(y, data, gamma, beta, mean, variance), mean, variance])


def layer_norm(
    data: Tensor,
    gamma: Tensor,
    beta: Tensor,
    axis: int = -1,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> Tensor:
    """Over that one axis."""
    call, axis = _along("nn.layer_norm", data, axis)
    affine = _affine(call, data, axis, gamma, beta, center, scale)
    last = rank_of(data) - 1
    y = call.emit(op.layer_norm(_moved(call, data, axis, last), *affine, 1, epsilon))
    return reading(_moved(call, y, last, axis), data, gamma, beta)


def group_norm(
    data: Tensor,
    gamma: Tensor,
    beta: Tensor,
    num_groups: int,
    axis: int = 1,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> Tensor:
    call, axis = _along("nn.group_norm", data, axis)
    if axis == 0:
        raise call.error("axis 0 is the batch's")
    affine = _affine(call, data, axis, gamma, beta, center, scale)
    normalized = op.group_norm(_moved(call, data, axis, 1), *affine, num_groups, epsilon)
    return reading(_moved(call, call.emit(normalized), 1, axis), data, gamma, beta)


def instance_norm(
    data: Tensor,
    gamma: Tensor,
    beta: Tensor,
    axis: int = 1,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> Tensor:
    call, axis = _along("nn.instance_norm", data, axis)
    (channels,) = call.fixed("number of channels", [shape_of(data)[axis]])
    return group_norm(data, gamma, beta, channels, axis, epsilon, center, scale)


def lrn(
    data: Tensor,
    size: int = 5,
    axis: int = 1,
    bias: float = 2,
    alpha: float = 1e-5,
    beta: float = 0.75,
) -> Tensor:
    call, axis = _along("nn.lrn", data, axis)
    if size < 1 or size % 2 == 0:
        raise call.error(f"size must be odd, not {size}")
    border = [size // 2 * (i == axis) for i in range(rank_of(data))]
    squares = call.emit(windows.pad(call, call.apply("mul", data, data), border, border))
    mean = reductions.mean(call.emit(movement.sliding(squares, axis, size, 1)), -1)
    base = call.apply("add", call.apply("mul", mean, alpha), bias)
    return call.apply("div", data, call.apply("pow", base, beta))


def l2_normalize(data: Tensor, eps: float, axis: Ints | None = None) -> Tensor:
    """`eps` is the least sum of squares."""
    call = Call("nn.l2_normalize", data)
    call.require_floats(data)
    total = reductions.sum(call.apply("mul", data, data), axis, keepdims=True)
    return call.apply("div", data, call.apply("sqrt", call.apply("clamp_min", total, eps)))


def softmax(data: Tensor, axis: int = -1) -> Tensor:
    call, axis = _along("nn.softmax", data, axis)
    return call.emit(op.softmax(data, axis))


def log_softmax(data: Tensor, axis: int = -1) -> Tensor:
    call, axis = _along("nn.log_softmax", data, axis)
    return call.emit(op.softmax(data, axis, log=True))


def _along(name: str, data: Tensor, axis: int) -> tuple[Call, int]:
    call = Call(name, data)
    call.require_floats(data)
    return call, call.axis(axis, rank_of(data))


def _affine(
    call: Call, data: Tensor, axis: int, gamma: Tensor, beta: Tensor, center: bool, scale: bool
) -> tuple[Tensor | None, Tensor | None]:
    """Relay takes both, and ignores the one whose flag is off."""
    weight = call.vector("gamma", gamma, data, axis)
    bias = call.vector("beta", beta, data, axis)
    return weight if scale else None, bias if center else None


def _moved(call: Call, x: Tensor, source: int, destination: int) -> Tensor:
    order = [axis for axis in range(rank_of(x)) if axis != source]
    order.insert(destination, source)
    return call.permute(x, order)
