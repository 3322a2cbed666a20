"""A frame scaled and centred on the network's canvas, and the way back for what is found there.

Sizes are (height, width) tensors of float64, in which a tie rounds as it does in Python.
"""

import contextlib
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from relay_frontend.pytorch.capture.detectors.operators import named_size
from relay_frontend.pytorch.capture.torchscript.known import eagerly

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


def letterboxed(frame: Tensor, order: str, limit: tuple[int, int], stride: int | None) -> Tensor:
    """An RGB canvas of the size `limit`, or with a `stride`, of as few multiples as will do."""
    height, width = _canvas_shape(frame.shape[:2], limit, stride) if stride else limit
    fitted = Placement.filling(size_of(frame.shape[:2]), size_of(limit))
    place = Placement(fitted.frame, fitted.size, size_of((height, width)))
    # A line is taken as one run of bytes, since a loop over 3 colours does not fill a vector.
    places = torch.arange(width * 3)
    colours = places % 3 if order == "rgb" else 2 - places % 3
    rows, is_row = _taps(place, 0, torch.arange(height))
    columns, is_column = _taps(place, 1, places // 3)
    columns = [(at * 3 + colours, weight) for at, weight in columns]

    # OpenCV's order of sums and shifts decides the last bit.
    def part(row: Tensor, row_weight: Tensor) -> Tensor:
        lines = frame.flatten(1).index_select(0, row)
        left, right = (lines.index_select(1, at).int() * weight for at, weight in columns)
        return (((left + right) >> 4) * row_weight[:, None]) >> 16

    resized = (part(*rows[0]) + part(*rows[1]) + 2) >> 2
    canvas = torch.where(is_row[:, None] & is_column, resized, _GREY)
    return canvas.byte().unflatten(1, (width, 3))


def _canvas_shape(shape: Any, limit: tuple[int, int], stride: int) -> tuple[int, ...]:
    is_fixed = all(isinstance(size, int) for size in shape)
    with eagerly() if is_fixed else contextlib.nullcontext():
        cells = (Placement.filling(size_of(shape), size_of(limit)).size / stride).ceil()
        return tuple(count * stride for count in _as_shape(cells))


def _taps(place: Placement, axis: int, at: Tensor) -> tuple[list[tuple[Tensor, Tensor]], Tensor]:
    """For each place `at` on the canvas: two of the frame's, their weights, and if it is inside."""
    source, size = place.frame[axis], place.size[axis]
    steps = at.double() - place.corner[axis]
    centres = ((steps + 0.5) * (1 / (size / source)) - 0.5).float()
    last = (source - 1).float()
    if axis == 1:  # beyond an edge, OpenCV takes one column whole, but blends a row with itself
        centres = torch.minimum(centres.clamp(min=0), last)
    taps = [(at, (weight * _WEIGHT_ONE).round().int()) for at, weight in _neighbours(centres, last)]
    return taps, (steps >= 0) & (steps < size)


def _neighbours(centres: Tensor, last: Any) -> list[tuple[Tensor, Tensor]]:
    """The places either side of each centre, from 0 to `last`, and their weights."""
    before = centres.floor()
    share = centres - before
    pairs = (before, 1 - share), (before + 1, share)
    return [(at.clamp(max=last).clamp(min=0).long(), weight) for at, weight in pairs]


def unpadded(masks: Tensor, shape: Any) -> Tensor:
    """Of the canvas's (N, height, width) `masks`, the part that a frame of `shape` covers."""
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
    return masks


def _as_shape(size: Tensor) -> list[int]:
    counts = [count.item() for count in size.long().unbind()]
    return [count if isinstance(count, int) else named_size(size, count) for count in counts]
