"""Stand-ins for the parts of a detector that work on the sizes of its images."""

import functools
import math
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor
from torchvision.ops import poolers

from relay_frontend.pytorch.capture.detectors import operators
from relay_frontend.pytorch.internals import (
    DisableTorchFunction,
    disable_current_modes,
    example_sizes,
)


def resize(
    image: Tensor, min_size: int, max_size: int, target: Any = None, fixed_size: Any = None
) -> tuple[Tensor, Any]:
    sizes = image.shape[-2:]
    if fixed_size is None:
        scale = torch.sym_min(min_size / torch.sym_min(*sizes), max_size / torch.sym_max(*sizes))
        height, width = (_named(image, torch.sym_int(size * scale)) for size in sizes)
    else:
        width, height = fixed_size
    return operators.resize_image(image, height, width), target


def batch_images(_self: Any, images: Sequence[Tensor], size_divisible: int = 32) -> Tensor:
    def padded(axis: int) -> Any:
        longest = functools.reduce(torch.sym_max, (image.shape[axis] for image in images))
        return _named(images[0], (longest + size_divisible - 1) // size_divisible) * size_divisible

    batch: Tensor = operators.padded_batch(images, padded(-2), padded(-1))
    return batch


def pool_levels(self: Any, x: dict[str, Tensor], boxes: list[Tensor], image_shapes: Any) -> Tensor:
    return pool_regions(self, x, poolers._convert_to_roi_format(boxes), boxes, image_shapes)


def pool_regions(
    self: Any, x: dict[str, Tensor], rois: Tensor, boxes: list[Tensor], image_shapes: Any
) -> Tensor:
    """As in torchvision, the first sizes that a pooler meets fix its scales."""
    maps = poolers._filter_input(x, self.featmap_names)
    scales = self.scales
    mapper = self.map_levels
    if scales is None or mapper is None:
        shapes = [SimpleNamespace(shape=list(map(_in_example, m.shape[-2:]))) for m in maps]
        sizes = [list(map(_in_example, size)) for size in image_shapes]
        with disable_current_modes(), DisableTorchFunction():
            scales, mapper = poolers._setup_scales(
                shapes, sizes, self.canonical_scale, self.canonical_level
            )
    levels = mapper(boxes) if len(maps) > 1 else rois.new_zeros(rois.shape[0], dtype=torch.int64)
    pooled: Tensor = operators.multi_scale_roi_align(
        maps, rois, levels, self.output_size, scales, self.sampling_ratio
    )
    return pooled


def paste_masks(masks: Tensor, boxes: Tensor, img_shape: Any, padding: int = 1) -> Any:
    return operators.paste_masks(masks, boxes, *img_shape, padding)


def _named(like: Tensor, size: Any) -> Any:
    if not isinstance(size, torch.SymInt):
        return math.floor(size)
    name = operators.named_size(like, size)
    _example_values(name)[name.node.expr] = _in_example(size)
    return name


def _in_example(size: Any) -> int:
    if not isinstance(size, torch.SymInt):
        return int(size)
    known = example_sizes(size.node.shape_env) | _example_values(size)
    return int(size.node.expr.xreplace(known))


def _example_values(size: Any) -> dict[Any, int]:
    """Of the named sizes. Export must not learn them, or it would branch on them."""
    values: dict[Any, int] = vars(size.node.shape_env).setdefault("topi_ext_examples", {})
    return values
