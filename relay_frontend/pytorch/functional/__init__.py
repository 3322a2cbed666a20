"""Our kernels in place of torchvision's and PyTorch's, with gradients, compiled on first use."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from relay_frontend.pytorch.functional import operators

__all__ = ["deform_conv2d", "fold", "nms", "roi_align", "roi_pool", "unfold"]

_Pair = int | Sequence[int]


def roi_align(
    input: Tensor,
    boxes: Tensor | Sequence[Tensor],
    output_size: _Pair,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
) -> Tensor:
    """As `torchvision.ops.roi_align`."""
    bins = _pair(output_size, "roi_align: output_size")
    return operators.roi_align(input, _rois(boxes), spatial_scale, *bins, sampling_ratio, aligned)


def roi_pool(
    input: Tensor, boxes: Tensor | Sequence[Tensor], output_size: _Pair, spatial_scale: float = 1.0
) -> Tensor:
    """As `torchvision.ops.roi_pool`."""
    bins = _pair(output_size, "roi_pool: output_size")
    return operators.roi_pool(input, _rois(boxes), spatial_scale, *bins)[0]


def deform_conv2d(
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: _Pair = (1, 1),
    padding: _Pair = (0, 0),
    dilation: _Pair = (1, 1),
    mask: Tensor | None = None,
) -> Tensor:
    """As `torchvision.ops.deform_conv2d`."""
    return operators.deform_conv2d(
        input,
        weight,
        offset,
        input.new_empty(0) if mask is None else mask,
        weight.new_zeros(weight.shape[:1]) if bias is None else bias,
        *_pair(stride, "deform_conv2d: stride"),
        *_pair(padding, "deform_conv2d: padding"),
        *_pair(dilation, "deform_conv2d: dilation"),
        mask is not None,
    )


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    """As `torchvision.ops.nms`."""
    return operators.nms(boxes.detach(), scores.detach(), iou_threshold)


def unfold(
    input: Tensor, kernel_size: _Pair, dilation: _Pair = 1, padding: _Pair = 0, stride: _Pair = 1
) -> Tensor:
    """As `torch.nn.functional.unfold`."""
    if _is_one_image(input, 3, "unfold"):
        return unfold(input[None], kernel_size, dilation, padding, stride)[0]
    return operators.unfold(input, *_window("unfold", kernel_size, dilation, padding, stride))


def fold(
    input: Tensor,
    output_size: _Pair,
    kernel_size: _Pair,
    dilation: _Pair = 1,
    padding: _Pair = 0,
    stride: _Pair = 1,
) -> Tensor:
    """As `torch.nn.functional.fold`."""
    if _is_one_image(input, 2, "fold"):
        return fold(input[None], output_size, kernel_size, dilation, padding, stride)[0]
    window = _window("fold", kernel_size, dilation, padding, stride)
    return operators.fold(input, *_pair(output_size, "fold: output_size"), *window)


def _is_one_image(input: Tensor, rank: int, name: str) -> bool:
    if input.dim() not in (rank, rank + 1):
        raise ValueError(f"{name}: the input needs {rank} or {rank + 1} axes, not {input.shape}")
    return input.dim() == rank


def _rois(boxes: Tensor | Sequence[Tensor]) -> Tensor:
    if isinstance(boxes, Tensor):
        return boxes
    if not boxes or any(part.dim() != 2 or part.shape[1] != 4 for part in boxes):
        shapes = [tuple(part.shape) for part in boxes]
        raise ValueError(f"a list of boxes needs an (L, 4) tensor for each image, not {shapes}")
    return torch.cat([torch.nn.functional.pad(b, (1, 0), value=i) for i, b in enumerate(boxes)])


def _window(name: str, *options: _Pair) -> list[int]:
    names = ("kernel_size", "dilation", "padding", "stride")
    return [size for what, value in zip(names, options) for size in _pair(value, f"{name}: {what}")]


def _pair(value: _Pair, what: str) -> Sequence[int]:
    is_array = getattr(value, "ndim", 0) > 0
    sizes: Any = value if is_array or isinstance(value, Sequence) else (value,)
    if len(sizes) not in (1, 2) or any(isinstance(size, float | str | None) for size in sizes):
        raise ValueError(f"{what} must be an integer or 2 integers, not {value!r}")
    return sizes[0], sizes[-1]
