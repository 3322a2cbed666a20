"""A frame scaled and centred on the network's canvas, and the way back for what is found there.

Sizes are (height, width) tensors of float64, in which a tie rounds as it does in Python.
"""

from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from relay_frontend.pytorch.capture.detectors.operators import named_size

_GREY = 114
_WEIGHT_ONE = 2048  # OpenCV resizes uint8 with weights of 11 bits
_MASK_STRIDE = 4  # pixels of the canvas to one of a mask's


@dataclass(frozen=True)
class Placement:
    """Where the frame lies on a canvas."""

    frame: Tensor
    size: Tensor
    canvas: Tensor

    @classmethod
    def filling(cls, frame: Tensor, canvas: Tensor) -> "Placement":
        return cls(frame, (frame * (canvas / frame).min()).round().clamp(min=1), canvas)

    @property
    def corner(self) -> Tensor:
        return ((self.canvas - self.size) / 2).floor()

    def in_frame(self, points: Tensor) -> Tensor:
        """The canvas's (x, y) `points` as the frame's, and no further out than its edges."""
        corner, gain, edge = (
            pair.flip(0).float() for pair in (self.corner, self.size / self.frame, self.frame)
        )
        return torch.minimum(((points - corner) / gain).clamp(min=0), edge)


def size_of(sizes: Any) -> Tensor:
    return torch.stack([torch.full((), size, dtype=torch.float64) for size in sizes])


def letterboxed(frame: Tensor, limit: tuple[int, int], stride: int | None) -> Tensor:
    """A uint8 canvas of the size `limit`, or with a `stride`, as few multiples of it as will do."""
    place = Placement.filling(size_of(frame.shape[:2]), size_of(limit))
    shape = list(limit)
    if stride:
        cells = (place.size / stride).ceil()
        place = Placement(place.frame, place.size, cells * stride)
        shape = [count * stride for count in _as_shape(cells)]
    rows, is_row = _taps(place, 0, shape[0])
    columns, is_column = _taps(place, 1, shape[1])

    # OpenCV's order of sums and shifts decides the last bit.
    def part(row: Tensor, row_weight: Tensor) -> Tensor:
        left, right = (frame[row[:, None], at].int() * weight[:, None] for at, weight in columns)
        return (((left + right) >> 4) * row_weight[:, None, None]) >> 16

    resized = (part(*rows[0]) + part(*rows[1]) + 2) >> 2
    return torch.where(is_row[:, None, None] & is_column[:, None], resized, _GREY).byte()


def _taps(place: Placement, axis: int, length: int) -> tuple[list[tuple[Tensor, Tensor]], Tensor]:
    """For each place along the canvas: two of the frame's, their weights, and if it is inside."""
    source, size = place.frame[axis], place.size[axis]
    steps = torch.arange(length, dtype=torch.float64) - place.corner[axis]
    centres = ((steps + 0.5) * (1 / (size / source)) - 0.5).float()
    last = (source - 1).float()
    if axis == 1:  # beyond an edge, OpenCV takes one column whole, but blends a row with itself
        centres = torch.minimum(centres.clamp(min=0), last)
    taps = [
        (at, (weight * _WEIGHT_ONE).round().int()) for at, weight in _neighbours(centres, last)
    ]
    return taps, (steps >= 0) & (steps < size)


def _neighbours(centres: Tensor, last: Any) -> list[tuple[Tensor, Tensor]]:
    """The places either side of each centre, from 0 to `last`, and their weights."""
    before = centres.floor()
    share = centres - before
    pairs = (before, 1 - share), (before + 1, share)
    return [(at.clamp(max=last).clamp(min=0).long(), weight) for at, weight in pairs]


def masks_in_frame(masks: Tensor, shape: Any) -> Tensor:
    """(N, height, width) `masks` of the canvas, without its padding, at the frame's `shape`."""
    frame, grid = size_of(shape), size_of(masks.shape[1:])
    # They are first enlarged until the padding ends between two of their pixels.
    whole = Placement.filling(frame, grid * _MASK_STRIDE)
    margins = (whole.canvas - whole.size) / 2
    factor = torch.where((margins % 4 == 0).all(), 1, torch.where((margins % 2 == 0).all(), 2, 4))
    place = Placement.filling(frame, grid * factor)
    for axis, length in reversed(list(enumerate(_as_shape(place.size)))):
        steps = torch.arange(length, dtype=torch.float64) + place.corner[axis]
        centres = ((steps + 0.5) / factor - 0.5).float()
        before, after = (
            masks.index_select(axis + 1, at) * (weight if axis else weight[:, None])
            for at, weight in _neighbours(centres, (grid[axis] - 1).float())
        )
        masks = before + after
    resized: Tensor = F.interpolate(masks[:, None], tuple(shape), mode="bilinear")
    return resized


def _as_shape(size: Tensor) -> list[int]:
    counts = [count.item() for count in size.long().unbind()]
    return [count if isinstance(count, int) else named_size(size, count) for count in counts]
