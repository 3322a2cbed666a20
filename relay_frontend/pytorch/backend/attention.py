"""The fused operators that PyTorch's transformer layers call in inference, taken apart."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor


def multi_head(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    _width: int,
    heads: int,
    in_weight: Tensor,
    in_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    mask: Tensor | None = None,
    need_weights: bool = True,
    average: bool = True,
    mask_type: int | None = None,
) -> tuple[Tensor, Tensor]:
    q, k, v = (
        _linear(*args).unflatten(-1, (heads, -1)).transpose(1, 2)
        for args in zip((query, key, value), in_weight.chunk(3), in_bias.chunk(3))
    )
    if mask is None and not need_weights:
        mixed = F.scaled_dot_product_attention(q, k, v)
    else:
        scores = q @ k.mT / math.sqrt(q.shape[-1])
        if mask is not None:  # of type 1 it is (batch, keys), and a float one is read as bools
            hidden = mask[:, None, None] if mask_type == 1 else mask
            scores = scores.masked_fill(hidden != 0, -math.inf)
        shares = scores.softmax(-1)
        mixed = shares @ v
    result = _linear(mixed.transpose(1, 2).flatten(2), out_weight, out_bias)
    if not need_weights:
        return result, query.new_empty(0)
    return result, shares.mean(1) if average else shares


def encoder_layer(
    x: Tensor,
    width: int,
    heads: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    uses_gelu: bool,
    norm_first: bool,
    eps: float,
    scale1: Tensor,
    shift1: Tensor,
    scale2: Tensor,
    shift2: Tensor,
    weight1: Tensor,
    bias1: Tensor,
    weight2: Tensor,
    bias2: Tensor,
    mask: Tensor | None = None,
    mask_type: int | None = None,
) -> Tensor:
    options: Any = qkv_weight, qkv_bias, out_weight, out_bias, mask, False, False, mask_type

    def attend(x: Tensor) -> Tensor:
        return multi_head(x, x, x, width, heads, *options)[0]

    def feed_forward(x: Tensor) -> Tensor:
        activation = F.gelu if uses_gelu else torch.relu
        return _linear(activation(_linear(x, weight1, bias1)), weight2, bias2)

    for block, scale, shift in ((attend, scale1, shift1), (feed_forward, scale2, shift2)):
        if norm_first:
            x = x + block(F.layer_norm(x, [width], scale, shift, eps))
        else:
            x = F.layer_norm(x + block(x), [width], scale, shift, eps)
    return x


def _linear(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """`F.linear` may add in place, which is too late for AOTAutograd to undo."""
    return x @ weight.T + bias
