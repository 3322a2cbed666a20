"""The gradient of `reindex_reduce`."""

from collections.abc import Sequence

from tvm import te, tirx
from tvm.ir import Expr

from topi_ext.language.expressions import dtype_of
from topi_ext.language.requirements import check_same_dtype
from topi_ext.language.sizes import shape_of
from topi_ext.language.stage import stage
from topi_ext.language.widening import widening
from topi_ext.scalars.arithmetic import compare, like
from topi_ext.tensor.meta import reindex, reindex_reduce


@widening
def reindex_reduce_input(
    grad: te.Tensor, y: te.Tensor, op: str, indexes: Sequence[str]
) -> te.Tensor:
    """For "add", a `reindex` of `grad`. As in PyTorch, equal extremes get equal shares."""
    check_same_dtype("reindex_reduce_input", grad=grad, y=y)

    def returned(result: te.Tensor, fill: int = 0) -> te.Tensor:
        return reindex(result, shape_of(y), indexes, fill)

    def combined(terms: te.Tensor, op: str) -> te.Tensor:
        """For each term, the result that it is part of."""
        return returned(reindex_reduce(terms, op, shape_of(grad), indexes), 1)

    def equals(other: te.Tensor | None) -> te.Tensor:
        def element(*at: Expr) -> Expr:
            value = like(0, y(*at)) if other is None else other(*at)
            return compare(tirx.EQ, y(*at), value).astype(dtype_of(y))

        return stage(y.shape, element, "equals")

    slopes = returned(grad)
    if op == "add":
        return slopes
    if op != "multiply":
        is_peak = equals(combined(y, op))
        ties = combined(is_peak, "add")
        return stage(y.shape, lambda *at: slopes(*at) * is_peak(*at) / ties(*at), "shares")
    is_zero = equals(None)
    factors = stage(y.shape, lambda *at: y(*at) + is_zero(*at), "factors")
    zeros, product = combined(is_zero, "add"), combined(factors, "multiply")

    def of_others(*at: Expr) -> Expr:
        value = slopes(*at) * product(*at) / factors(*at)
        return tirx.Select(zeros(*at) > is_zero(*at), like(0, value), value)

    return stage(y.shape, of_others, "others")
