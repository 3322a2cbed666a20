"""Operators in terms of simpler ones, where no formula of PyTorch's will do."""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.linalg import vector_norm

from relay_frontend.pytorch.backend import attention
from relay_frontend.pytorch.internals import schema_of

aten = torch.ops.aten
_NEAREST, _BICUBIC = 1, 2  # grid_sample's modes
_ZEROS, _REFLECTION = 0, 2  # and its paddings


def _dropout(x: Tensor, p: float, train: bool | None) -> tuple[Tensor, Tensor]:
    """With the draw as a node of its own, made as eager PyTorch makes it on a CPU."""
    if train is False or p == 0:
        return x.clone(), torch.ones_like(x, dtype=torch.bool)
    kept = aten.bernoulli.p(x, 1 - p)
    return x * kept * (1 / (1 - p) if p < 1 else 0), kept > 0


def _shrink_backward(grad: Tensor, x: Tensor, limit: float) -> Tensor:
    return torch.where(x.abs() <= limit, 0, grad)


def _replication_pad_backward(grad: Tensor, x: Tensor, padding: Sequence[int]) -> Tensor:
    for axis, before in zip(reversed(range(x.dim())), padding[::2]):
        sources = torch.arange(grad.shape[axis], device=x.device) - before
        empty = grad.new_zeros(*grad.shape[:axis], *x.shape[axis:])
        grad = empty.index_add(axis, sources.clamp(0, x.shape[axis] - 1), grad)
    return grad


def _weight_norm_backward(grad: Tensor, v: Tensor, g: Tensor, _: Tensor, dim: int) -> Any:
    others = [axis for axis in range(v.dim()) if axis != dim]
    norms = v.square().sum(others, keepdim=True).sqrt() if others else v.abs()
    along = ((grad * v).sum(others, keepdim=True) if others else grad * v) / norms
    return g / norms * (grad - v * along / norms), along


def _grid_sample_backward(grad: Tensor, x: Tensor, grid: Tensor, mode: int, *rest: Any) -> Any:
    if mode == _BICUBIC:
        return NotImplemented
    sizes = x.shape[2:]
    # Channels last, and with the samples and the pixels each on one axis.
    slopes, image = (t.flatten(2).transpose(1, 2) for t in (grad, x))
    places = grid.flatten(1, -2).unbind(-1)[::-1]
    taps = [_taps(place, size, mode, *rest[:2]) for place, size in zip(places, sizes)]
    batch = torch.arange(x.shape[0], device=x.device)[:, None]
    for_image = torch.zeros_like(image)
    for_places = list(map(torch.zeros_like, places))
    for corner in itertools.product(*taps):
        pixels, shares, rates = zip(*corner)
        is_inside = torch.stack([(i >= 0) & (i < n) for i, n in zip(pixels, sizes)]).all(0)
        pixel = sum(
            torch.where(is_inside, i, 0).long() * math.prod(sizes[axis + 1 :])
            for axis, i in enumerate(pixels)
        )
        share: Any = math.prod(shares)
        terms = torch.where(is_inside[..., None], slopes * share[..., None], 0)
        for_image = for_image.index_put((batch, pixel), terms, accumulate=True)
        if mode != _NEAREST:
            along = (slopes * image[batch, pixel]).sum(-1)
            for axis, rate in enumerate(rates):
                term = along * rate * math.prod(shares[:axis] + shares[axis + 1 :])
                for_places[axis] = for_places[axis] + torch.where(is_inside, term, 0)
    for_grid = torch.stack(for_places[::-1], -1)
    return for_image.transpose(1, 2).reshape(x.shape), for_grid.reshape(grid.shape)


def _taps(place: Tensor, size: int, mode: int, padding: int, align_corners: bool) -> list[Any]:
    """Along one axis: each pixel that is read, its share, and the derivative of that."""
    low, span = (0, size - 1) if align_corners else (-0.5, size)
    x = (place + 1) * span / 2
    rate = torch.ones_like(place) * span / 2
    if padding == _REFLECTION:
        rest = x.abs() % torch.sym_max(2 * span, 1)
        rate = torch.where((x < 0) != (rest >= span), -rate, rate)
        x = torch.minimum(rest, 2 * span - rest)
    x = x + low
    if padding != _ZEROS:
        rate = torch.where((x > 0) & (x < size - 1), rate, 0)
        x = x.clamp(0, size - 1)
    if mode == _NEAREST:
        return [(x.round(), torch.ones_like(x), None)]
    before = x.floor()
    return [(before, before + 1 - x, -rate), (before + 1, x - before, rate)]


def _for_each(function: Callable[..., Tensor], *args: Any, **kwargs: Any) -> list[Tensor]:
    count = next(len(arg) for arg in args if isinstance(arg, Sequence))
    columns = (arg if isinstance(arg, Sequence) else [arg] * count for arg in args)
    return [function(*row, **kwargs) for row in zip(*columns, strict=True)]


def _with_value(function: Callable[..., Tensor], x: Tensor, *rest: Any) -> Tensor:
    return function(x, *rest[:2], value=rest[2] if rest[2:] else 1)


# What optimizers and `clip_grad_norm_` do to lists of tensors, as it is done to one.
_FOR_EACH = {
    **{
        getattr(aten, f"_foreach_{name}"): getattr(torch, name)
        for name in ("abs", "add", "div", "lerp", "mul", "neg", "pow", "reciprocal", "sqrt", "sub")
    },
    aten._foreach_copy: aten.copy,
    aten._foreach_maximum: torch.clamp_min,
    aten._foreach_norm: lambda x, order=2, dtype=None: vector_norm(x, order, dtype=dtype),
    aten._foreach_addcdiv: partial(_with_value, torch.addcdiv),
    aten._foreach_addcmul: partial(_with_value, torch.addcmul),
}
# These take their values as one tensor.
_PACKED = aten._foreach_addcdiv.Tensor, aten._foreach_addcmul.Tensor

DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {
    **{
        operator: partial(_for_each, function)
        for packet, function in _FOR_EACH.items()
        for operator in (getattr(packet, name) for name in packet.overloads())
        if operator not in _PACKED and not schema_of(operator).is_mutable
    },
    aten._native_multi_head_attention.default: attention.multi_head,
    aten._transformer_encoder_layer_fwd.default: attention.encoder_layer,
    aten.native_dropout.default: _dropout,
    aten.hardshrink_backward.default: _shrink_backward,
    aten.softshrink_backward.default: _shrink_backward,
    aten.replication_pad1d_backward.default: _replication_pad_backward,
    aten.replication_pad2d_backward.default: _replication_pad_backward,
    aten.replication_pad3d_backward.default: _replication_pad_backward,
    aten._weight_norm_interface_backward.default: _weight_norm_backward,
    aten.grid_sampler_2d_backward.default: _grid_sample_backward,
    aten.grid_sampler_3d_backward.default: _grid_sample_backward,
}
