"""`Unique`, for which each NaN is distinct, as in PyTorch."""

from relay_frontend.importing import counting
from relay_frontend.importing.tensors import Tensor, rank_of
from relay_frontend.onnx.context import Context, converts
from relay_frontend.onnx.values import axis_in


@converts("Unique")
def unique(ctx: Context, x: Tensor, axis: int | None = None, sorted: int = 1) -> tuple[Tensor, ...]:
    dim = None if axis is None else axis_in(rank_of(x), axis)
    found = counting.distinct(ctx, x, dim, "sorted" if sorted else "first seen")
    return found.values, found.first, found.inverse, found.counts
