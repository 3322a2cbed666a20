"""Small work that is meant for one rule or one instruction, and an operator of a user's own."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
import torchvision
from torch import nn

from ..work import Call, Work

CORRELATION = "kit::correlation"
HIDDEN_PRODUCT = "kit::hidden_product"


def _of(function: Callable[..., Any], *shapes: tuple[int, ...]) -> Callable[[], Work]:
    return lambda: (Call(function), tuple(map(torch.randn, shapes)))


def _scatter() -> Work:
    args = torch.randn(9, 70), torch.randint(9, (33, 70)), torch.randn(33, 70)
    return Call(lambda x, index, source: x.scatter_add(0, index, source)), args


def _greedy() -> Work:
    corners = torch.rand(150, 2) * 40
    args = torch.cat([corners, corners + 5 + torch.rand(150, 2) * 20], 1), torch.rand(150)
    return Call(partial(torchvision.ops.nms, iou_threshold=0.4)), args


@torch.library.custom_op(HIDDEN_PRODUCT, mutates_args=())
def _hidden_product(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    """A user's plain sum, which the rule `contraction` must find to be a product."""
    return x @ y.T


@_hidden_product.register_fake
def _(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    return x.new_empty(x.shape[0], y.shape[0])


def products() -> Work:
    """Ragged in each direction: windows, a strided pointwise layer, and a linear one."""
    convolutions = nn.Conv2d(64, 96, 3, padding=1), nn.ReLU(), nn.Conv2d(96, 160, 1, 2), nn.ReLU()
    layers = nn.Sequential(*convolutions, nn.Flatten(2), nn.Linear(15 * 16, 200))
    return layers.eval(), (torch.randn(5, 64, 29, 31),)


attention = _of(F.scaled_dot_product_attention, *[(2, 3, 197, 64)] * 3)

# By the rule's name, which tests/schedules/cuda/test_kit.py holds each to.
FOR_RULES: dict[str, Callable[[], Work]] = {
    "inside": _of(lambda x, y: F.pad(x @ y, (1, 2, 3, 4)), (37, 50), (50, 41)),
    "product": _of(torch.matmul, (3, 67, 300), (3, 300, 45)),
    "scatter": _scatter,
    "scan": _of(lambda x: x.cumsum(1), (3, 1500)),
    "compaction": _of(lambda x: (x > 0.5).nonzero(), (37, 90)),
    "greedy": _greedy,
    "recurrence": lambda: (nn.LSTM(19, 37, bidirectional=True).eval(), (torch.randn(11, 3, 19),)),
    "fourier": _of(lambda x: torch.view_as_real(torch.fft.rfft2(x)), (5, 67, 28)),
    "sort": _of(lambda x: tuple(x.sort(1)), (3, 700)),
    "contraction": _of(_hidden_product, (37, 50), (41, 50)),
    "teams": _of(lambda x: x.softmax(1), (5, 1001)),
    "warps": lambda: (nn.Conv2d(40, 40, 3, groups=40).eval(), (torch.randn(2, 40, 13, 11),)),
    "transpose": _of(lambda x: x.transpose(1, 2).contiguous(), (3, 70, 45)),
    "planes": _of(lambda x: F.unfold(x, (2, 3), padding=1), (1, 2, 70, 67)),
    "elements": _of(lambda x, y: x.tanh() * y, (37, 51), (51,)),
}


@torch.library.custom_op(CORRELATION, mutates_args=())
def correlation(first: torch.Tensor, second: torch.Tensor, reach: int) -> torch.Tensor:
    """What examples/correlation.py declares. That needs TVM's compiler, which the kit lacks."""
    side = 2 * reach + 1
    windows = F.unfold(second, side, padding=reach).view(*first.shape[:2], -1, *first.shape[2:])
    return (first[:, :, None] * windows).mean(1)


@correlation.register_fake
def _(first: torch.Tensor, _second: torch.Tensor, reach: int) -> torch.Tensor:
    return first.new_empty(first.shape[0], (2 * reach + 1) ** 2, *first.shape[2:])


own_operator = _of(lambda first, second: correlation(first, second, 4), *[(1, 64, 47, 61)] * 2)
