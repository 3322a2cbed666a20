"""Matrix products of any rank, as linear layers where one side has fixed sizes."""

from relay_frontend.importing.builder import Builder
from relay_frontend.importing.tensors import Operand, Tensor, rank_of, shape_of
from relay_frontend.op import matmul as op


def linear(builder: Builder, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """`x @ weight.T + bias`."""
    if rank_of(weight) != 2 or not all(isinstance(size, int) for size in shape_of(weight)):
        result = matmul(builder, x, builder.permute(weight, range(rank_of(weight))[::-1]))
        return result if bias is None else builder.apply("add", result, bias)
    fits = (
        bias is not None
        and rank_of(bias) == 1
        and builder.same(shape_of(bias)[0], shape_of(weight)[0])
    )
    result = builder.emit(op.linear(x, weight, bias if fits else None))
    return result if fits or bias is None else builder.apply("add", result, bias)


def matmul(builder: Builder, a: Tensor, b: Tensor) -> Tensor:
    """`a @ b`, where either may be a vector or a batch of matrices."""
    if rank_of(b) == 2 and all(isinstance(size, int) for size in shape_of(b)):
        return linear(builder, a, builder.permute(b, (1, 0)), None)
    rank = max(rank_of(a), rank_of(b), 2)
    shapes = shape_of(a), shape_of(b) if rank_of(b) > 1 else (*shape_of(b), 1)
    left, right = (builder.reshape(x, (1,) * (rank - len(s)) + s) for x, s in zip((a, b), shapes))
    result = builder.emit(op.matmul(left, right))
    *batch, rows, columns = shape_of(result)
    # A vector operand takes its axis out of the result.
    return builder.reshape(result, batch + [rows] * (rank_of(a) > 1) + [columns] * (rank_of(b) > 1))


def addmm(
    builder: Builder, x: Tensor, a: Tensor, b: Tensor, *, beta: Operand, alpha: Operand
) -> Tensor:
    """`beta * x + alpha * (a @ b)`."""
    result = matmul(builder, a, b)
    if alpha != 1:
        result = builder.apply("mul", result, alpha)
    if beta == 0:  # then even a NaN in x is ignored
        return result
    return builder.apply("add", result, x if beta == 1 else builder.apply("mul", x, beta))
