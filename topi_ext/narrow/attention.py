"""Attention whose products take narrow operands, with scores and totals in float32."""

import math

from tvm import te, tirx
from tvm.ir import Expr

from topi_ext.language.sizes import shape_of
from topi_ext.language.stage import Role, stage
from topi_ext.nn.attention import masked_scores
from topi_ext.scalars.arithmetic import Scalar, cast, constant, is_nan
from topi_ext.scalars.bits import to_tf32
from topi_ext.scalars.exponential import quick_exp
from topi_ext.tensor.matmul import batched_product
from topi_ext.tensor.movement import view
from topi_ext.tensor.reduction import fold


def narrow_attention(
    query: te.Tensor,
    key: te.Tensor,
    value: te.Tensor,
    mask: te.Tensor | None,
    scale: Scalar,
    is_causal: bool = False,
    keep: te.Tensor | None = None,
    fill: float = -math.inf,
    nan_rows: str | None = None,
    kind: str = "float16",
) -> te.Tensor:
    """As `attention`, for operands that are already of that `kind`: a 16-bit type, or "tf32"."""
    last = query.ndim - 1
    keys = view(key, (*range(last - 1), last, last - 1))
    products = batched_product(query, keys, "float32", is_tf32=kind == "tf32")
    scores = masked_scores(products, mask, scale, is_causal, keep, fill)
    return batched_product(rounded_softmax(scores, kind, nan_rows), value, "float32")


def rounded_to(kind: str, x: Expr) -> Expr:
    return to_tf32(x) if kind == "tf32" else cast(x, kind)


def rounded_softmax(scores: te.Tensor, kind: str, nan_rows: str | None) -> te.Tensor:
    """Each power is rounded before it is divided, so that a product can take it as it comes."""
    last = scores.ndim - 1
    zero, one = (constant(number, "float32") for number in (0, 1))
    peak = fold(scores, "max", [last], keepdims=False)

    def power(*at: Expr) -> Expr:
        top = peak(*at[:-1])
        shift = top if nan_rows == "nan" else tirx.Select(top.equal(-math.inf), zero, top)
        return quick_exp(scores(*at) - shift)

    total = fold(stage(scores.shape, power, "powers"), "sum", [last], keepdims=False)

    def weight(*at: Expr) -> Expr:
        whole = total(*at[:-1])
        share = cast(rounded_to(kind, power(*at)), "float32") * (one / whole)
        is_void = (
            te.any(whole.equal(zero), is_nan(whole)) if nan_rows == "zero" else whole.equal(zero)
        )
        return share if nan_rows == "nan" else tirx.Select(is_void, zero, share)

    return stage(shape_of(scores), weight, "weights", Role.SOFTMAX, kind=kind, nan_rows=nan_rows)
