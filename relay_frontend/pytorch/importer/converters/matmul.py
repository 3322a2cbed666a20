"""Linear layers, matrix products and attention."""

from typing import Any

from relay_frontend.importing import (
    products,
)
from relay_frontend.importing.builder import Refused
from relay_frontend.importing.tensors import (
    Tensor,
    rank_of,
    shape_of,
)
from relay_frontend.op import matmul as op
from relay_frontend.pytorch.importer.converters.interface import Context, converts

converts("linear")(products.linear)
converts("matmul", "mm", "bmm", "mv", "dot")(products.matmul)
converts("addmm", "baddbmm", "addmv")(products.addmm)


@converts("scaled_dot_product_attention")
def attention(
    ctx: Context,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    dropout: float,
    is_causal: bool,
    *,
    scale: float | None,
    enable_gqa: bool,
) -> Tensor:
    depth = shape_of(query)[-1]
    rank = max(map(rank_of, (query, key, value)))
    if dropout or (scale is None and not isinstance(depth, int)):
        raise Refused("with dropout" if dropout else "with a dynamic head size")

    def for_each_head(x: Tensor) -> Tensor:
        if enable_gqa and not ctx.same(heads := shape_of(query)[-3], own := shape_of(x)[-3]):
            before, after = shape_of(x)[:-3], shape_of(x)[-2:]
            single = ctx.reshape(x, (*before, own, 1, *after))
            copies = ctx.expand(single, (*before, own, heads // own, *after))
            x = ctx.reshape(copies, (*before, heads, *after))
        return ctx.with_rank(x, rank)

    scale = max(depth, 1) ** -0.5 if scale is None else scale
    return op.attention(*map(for_each_head, (query, key, value)), mask, scale, is_causal)


@converts("_scaled_dot_product_flash_attention_for_cpu")
def attention_on_cpu(
    ctx: Context, *args: Any, attn_mask: Tensor, scale: Any
) -> list[Tensor | None]:
    arguments = *args[:3], attn_mask, *args[3:]
    return [attention(ctx, *arguments, scale=scale, enable_gqa=True), None]
