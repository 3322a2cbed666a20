"""Operators as users declare them, in `examples/`, with no schedule and no tuning."""

from typing import Any

import torch
import torchvision
from torch import nn
from tvm import te

import relay_frontend as relay
from examples import correlation, deformable_attention, rotated_roi_align

from . import work

_LEVELS = [64, 64, 32, 32, 16, 16, 8, 8]


class _Correlation(nn.Module):
    def forward(self, first: torch.Tensor, second: torch.Tensor) -> Any:
        return correlation.correlation(first, second, 4)


class _Rotated(nn.Module):
    def forward(self, image: torch.Tensor, boxes: torch.Tensor) -> Any:
        return rotated_roi_align.rotated_roi_align(image, boxes, 7, 2)


class _Attention(nn.Module):
    def forward(self, value: torch.Tensor, places: torch.Tensor, weights: torch.Tensor) -> Any:
        return torch.ops.detr.attend(value, places, weights, _LEVELS)


@torch.library.custom_op("benchmarks::roi_align", mutates_args=())
def _roi_align(image: torch.Tensor, boxes: torch.Tensor, scale: float) -> torch.Tensor:
    return torchvision.ops.roi_align(image, boxes, 7, scale, 2, aligned=True)


def _declare_roi_align(image: te.Tensor, boxes: te.Tensor, scale: float) -> te.Tensor:
    """As one would write it from the paper."""
    batch, channels, height, width = image.shape
    i, j = te.reduce_axis((0, 2)), te.reduce_axis((0, 2))

    def corners(low: Any, high: Any, cell: Any, sample: Any, size: Any) -> tuple[Any, list[Any]]:
        step = (cell.astype("float32") + (sample.astype("float32") + 0.5) / 2) / 7
        at = low * scale - 0.5 + step * (high - low) * scale
        inner = te.max(at, 0.0)
        first = te.max(te.min(inner.astype("int64"), size - 1), 0)
        past = inner - first.astype("float32")
        is_near = te.all(at >= -1, at <= size.astype("float32"))
        return is_near, [(first, 1 - past), (te.min(first + 1, size - 1), past)]

    def mean(box: Any, c: Any, row: Any, column: Any) -> Any:
        n = te.max(te.min(boxes[box, 0].astype("int64"), batch - 1), 0)
        y_is_near, rows = corners(boxes[box, 2], boxes[box, 4], row, i, height)
        x_is_near, columns = corners(boxes[box, 1], boxes[box, 3], column, j, width)
        value = sum(image[n, c, y, x] * (a * b / 4) for y, a in rows for x, b in columns)
        return te.sum(te.if_then_else(te.all(y_is_near, x_is_near), value, 0.0), axis=[i, j])

    return te.compute((boxes.shape[0], channels, 7, 7), mean)


relay.register_op("plain_roi_align", _declare_roi_align, converts="benchmarks::roi_align")


class _PlainRoIAlign(nn.Module):
    def forward(self, image: torch.Tensor, boxes: torch.Tensor) -> Any:
        return _roi_align(image, boxes, 1 / 8)


def load(name: str, batch: int) -> tuple[nn.Module, tuple[torch.Tensor, ...], float]:
    """With the least speed that we aim for, over eager PyTorch's."""
    match name:
        case "correlation":
            return _Correlation(), tuple(torch.randn(2, batch, 64, 48, 64)), 4
        case "flow":
            return correlation.Flow().eval(), tuple(torch.randn(2, batch, 3, 192, 256)), 3
        case "rotated_roi_align":
            return _Rotated(), rotated_roi_align.example(256, 100, 152, 256 * batch), 10
        case "deformable_attention":
            return _Attention(), deformable_attention.example(_LEVELS, 900 * batch), 15
    # A third of our own RoI Align's aim.
    return _PlainRoIAlign(), work.roi_align(batch)[1], 25 / 3
