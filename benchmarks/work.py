"""The single operators that are timed on both CPUs and GPUs: each a module and its inputs."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torchvision
from torch import nn

Work = tuple[nn.Module, tuple[Any, ...]]


class _RoIAlign(nn.Module):
    def forward(self, features: torch.Tensor, rois: torch.Tensor) -> torch.Tensor:
        return torchvision.ops.roi_align(features, rois, 7, 1 / 8, sampling_ratio=2, aligned=True)


def roi_align(batch: int) -> Work:
    return _RoIAlign(), (torch.randn(batch, 256, 100, 152), _boxes(1000, batch, 800, 1216))


class Call(nn.Module):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.function = function

    def forward(self, *args: torch.Tensor) -> Any:
        return self.function(*args)


def adaptive_roi_align(batch: int) -> Work:
    return torchvision.ops.RoIAlign(7, 1 / 8, sampling_ratio=-1), roi_align(batch)[1]


def roi_pool(batch: int) -> Work:
    return torchvision.ops.RoIPool(7, 1 / 8), roi_align(batch)[1]


def deform_conv2d(batch: int) -> Work:
    args = torch.randn(batch, 128, 50, 76), torch.randn(batch, 18, 50, 76) * 2
    return torchvision.ops.DeformConv2d(128, 128, 3, padding=1).requires_grad_(False), args


def nms(_batch: int) -> Work:
    args = _boxes(5000, 1, 800, 1216)[:, 1:].contiguous(), torch.rand(5000)
    return Call(partial(torchvision.ops.nms, iou_threshold=0.5)), args


def fold(batch: int) -> Work:
    return nn.Fold(56, 3, padding=1), (torch.randn(batch, 64 * 9, 56 * 56),)


def unfold(batch: int) -> Work:
    return nn.Unfold(3, padding=1), (torch.randn(batch, 64, 56, 56),)


def backward(name: str) -> Work:
    """torchvision's operator for the gradient of roi_align, roi_pool or deform_conv2d."""
    operator = getattr(torch.ops.torchvision, f"_{name}_backward")
    shape = 2, 256, 100, 152
    if name == "deform_conv2d":
        module, (x, offset) = deform_conv2d(1)
        args = (
            torch.randn_like(x),
            x,
            module.weight.data,
            offset,
            offset[:, :9] + 0,
            module.bias.data,
        )
        return Call(lambda *args: operator(*args, *[1] * 8, True)), args
    grad = torch.randn(512, 256, 7, 7)
    rois = _boxes(512, 2, 800, 1216)
    if name == "roi_align":
        return Call(lambda *args: operator(*args, 1 / 8, 7, 7, *shape, 2, True)), (grad, rois)
    _, argmax = torch.ops.torchvision.roi_pool(torch.randn(shape), rois, 1 / 8, 7, 7)
    return Call(lambda *args: operator(*args, 1 / 8, 7, 7, *shape)), (grad, rois, argmax)


def _boxes(count: int, images: int, height: int, width: int) -> torch.Tensor:
    """Boxes inside an image, from 16 pixels to half of it on a side."""
    extent = torch.tensor([width, height])
    sides = 16 + torch.rand(count, 2) * (extent / 2 - 16)
    corners = torch.rand(count, 2) * (extent - sides)
    return torch.cat([torch.randint(images, (count, 1)), corners, corners + sides], dim=1)
