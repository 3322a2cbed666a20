"""Linear layers, matrix products and attention."""

from typing import Any

from relay_frontend import op
from relay_frontend.op import matmul as products
from relay_frontend.pytorch.importer.converters.context import Context, Tensor, rank_of, shape_of
from relay_frontend.pytorch.importer.converters.registry import Refused, converts


@converts("linear")
def linear(ctx: Context, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if rank_of(weight) != 2 or not all(isinstance(size, int) for size in shape_of(weight)):
        result = matmul(ctx, x, ctx.permute(weight, range(rank_of(weight))[::-1]))
        return result if bias is None else ctx.apply("add", result, bias)
    fits = (
        bias is not None and rank_of(bias) == 1 and ctx.same(shape_of(bias)[0], shape_of(weight)[0])
    )
    result = ctx.emit(op.linear(x, weight, bias if fits else None))
    return result if fits or bias is None else ctx.apply("add", result, bias)


@converts("matmul", "mm", "bmm", "mv", "dot")
def matmul(ctx: Context, a: Tensor, b: Tensor) -> Tensor:
    if rank_of(b) == 2 and all(isinstance(size, int) for size in shape_of(b)):
        return linear(ctx, a, ctx.permute(b, (1, 0)), None)
    rank = max(rank_of(a), rank_of(b), 2)
    shapes = shape_of(a), shape_of(b) if rank_of(b) > 1 else (*shape_of(b), 1)
    left, right = (ctx.reshape(x, (1,) * (rank - len(s)) + s) for x, s in zip((a, b), shapes))
    result = ctx.emit(products.matmul(left, right))
    *batch, rows, columns = shape_of(result)
    # A vector operand takes its axis out of the result.
    return ctx.reshape(result, batch + [rows] * (rank_of(a) > 1) + [columns] * (rank_of(b) > 1))


@converts("addmm", "baddbmm", "addmv")
def addmm(ctx: Context, x: Tensor, a: Tensor, b: Tensor, *, beta: Any, alpha: Any) -> Tensor:
    result = matmul(ctx, a, b)
    if alpha != 1:
        result = ctx.apply("mul", result, alpha)
    if beta == 0:  # then even a NaN in x is ignored
        return result
    return ctx.apply("add", result, x if beta == 1 else ctx.apply("mul", x, beta))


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
    depth, rank = shape_of(query)[-1], max(map(rank_of, (query, key, value)))
    if dropout or (scale is None and not isinstance(depth, int)):
        raise Refused("with dropout" if dropout else "with a dynamic head size")

    def for_each_head(x: Tensor) -> Tensor:
        if enable_gqa and not ctx.same(heads := shape_of(query)[-3], own := shape_of(x)[-3]):
            before, after = shape_of(x)[:-3], shape_of(x)[-2:]
            single = ctx.reshape(x, (*before, own, 1, *after))
            copies = ctx.expand(single, (*before, own, heads // own, *after))
            x = ctx.reshape(copies, (*before, heads, *after))
        return ctx.reshape(x, (1,) * (rank - rank_of(x)) + shape_of(x))

    scale = max(depth, 1) ** -0.5 if scale is None else scale
    return products.attention(*map(for_each_head, (query, key, value)), mask, scale, is_causal)


@converts("_scaled_dot_product_flash_attention_for_cpu")
def attention_on_cpu(
    ctx: Context, *args: Any, attn_mask: Tensor, scale: Any
) -> list[Tensor | None]:
    arguments = *args[:3], attn_mask, *args[3:]
    return [attention(ctx, *arguments, scale=scale, enable_gqa=True), None]
