"""Scaled dot-product attention: two products with a softmax between, a few queries at a time."""

import math

from tvm import te, tirx
from tvm.ir import Expr

from topi_ext.language.expressions import dtype_of
from topi_ext.language.sizes import shape_of
from topi_ext.language.stage import Role, in_strips, stage
from topi_ext.scalars.arithmetic import Scalar, constant, is_nan, like
from topi_ext.scalars.exponential import exp, quick_exp
from topi_ext.tensor.matmul import matmul
from topi_ext.tensor.movement import broadcast_read, view
from topi_ext.tensor.reduction import fold

# From here on, as in PyTorch, a weight that would be subnormal is 0: those make products slow.
_FEW_KEYS = 16


def attention(
    query: te.Tensor,
    key: te.Tensor,
    value: te.Tensor,
    mask: te.Tensor | None,
    scale: Scalar,
    is_causal: bool = False,
    keep: te.Tensor | None = None,
    fill: float = -math.inf,
    nan_rows: str | None = None,
) -> te.Tensor:
    """As `F.scaled_dot_product_attention`. A query that may see no key gives zeros.

    The rest is for attention that was written out. `fill` replaces a score where `keep` is false.
    A query whose softmax is NaN, as that one's is, gives what `nan_rows` says: "nan" or "zero".
    """
    last = query.ndim - 1
    dtype = dtype_of(query)
    products = matmul(query, view(key, (*range(last - 1), last, last - 1)))
    hidden = constant(-math.inf, dtype)

    scores = masked_scores(products, mask, scale, is_causal, keep, fill)
    peak = fold(scores, "max", [last], keepdims=False)
    rows = shape_of(scores)[:-1]

    def finite_peak(*at: Expr) -> Expr:
        row = peak(*at)
        return row if nan_rows else tirx.Select(row.equal(hidden), like(0, row), row)

    shift = stage(rows, finite_peak, "shift", Role.TABLE)
    keys = shape_of(scores)[-1]
    power = exp if isinstance(keys, int) and keys < _FEW_KEYS else quick_exp
    powers = stage(
        scores.shape, lambda *at: power(scores(*at) - shift(*at[:-1])), "powers", Role.TABLE
    )
    total = fold(powers, "sum", [last], keepdims=False)

    def inverse(*at: Expr) -> Expr:
        zero, one = constant(0, dtype), constant(1, dtype)
        return tirx.Select(total(*at).equal(zero), zero, one / total(*at))

    # Dividing the result costs less than dividing each weight.
    factor = stage(rows, inverse, "factor", Role.TABLE)
    mixed = matmul(powers, value)

    def element(*at: Expr) -> Expr:
        own = broadcast_read(factor, at[:-1])
        result = mixed(*at) * own
        return tirx.Select(is_nan(own), like(0, own), result) if nan_rows == "zero" else result

    return in_strips(stage(mixed.shape, element, "attention"), last)


def masked_scores(
    products: te.Tensor,
    mask: te.Tensor | None,
    scale: Scalar,
    is_causal: bool,
    keep: te.Tensor | None,
    fill: float,
) -> te.Tensor:
    dtype = dtype_of(products)
    hidden = constant(-math.inf, dtype)

    def score(*at: Expr) -> Expr:
        result = products(*at) * constant(scale, dtype)
        if mask is not None:
            term = broadcast_read(mask, at)
            is_flag = dtype_of(mask) == "bool"
            result += tirx.Select(term, like(0, result), hidden) if is_flag else term.astype(dtype)
        if keep is not None:
            result = tirx.Select(broadcast_read(keep, at), result, constant(fill, dtype))
        return tirx.Select(at[-1] <= at[-2], result, hidden) if is_causal else result

    return stage(products.shape, score, "scores", Role.TABLE)
