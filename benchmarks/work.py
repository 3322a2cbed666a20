"""The single operators that are timed on both CPUs and GPUs: each a module and its inputs."""

import torch
import torchvision
from torch import nn


class _RoIAlign(nn.Module):
    def forward(self, features: torch.Tensor, rois: torch.Tensor) -> torch.Tensor:
        return torchvision.ops.roi_align(features, rois, 7, 1 / 8, sampling_ratio=2, aligned=True)


def roi_align(batch: int) -> tuple[nn.Module, tuple[torch.Tensor, ...]]:
    return _RoIAlign(), (torch.randn(batch, 256, 100, 152), _boxes(1000, batch, 800, 1216))


def unfold(batch: int) -> tuple[nn.Module, tuple[torch.Tensor, ...]]:
    return nn.Unfold(3, padding=1), (torch.randn(batch, 64, 56, 56),)


def _boxes(count: int, images: int, height: int, width: int) -> torch.Tensor:
    """Boxes inside an image, from 16 pixels to half of it on a side."""
    extent = torch.tensor([width, height])
    sides = 16 + torch.rand(count, 2) * (extent / 2 - 16)
    corners = torch.rand(count, 2) * (extent - sides)
    return torch.cat([torch.randint(images, (count, 1)), corners, corners + sides], dim=1)
