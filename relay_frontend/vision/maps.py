"""An output with a value for each place in the image: a segmentation, or a map such as depth."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

_MOST_STRETCH = 1.25  # by which rounding to a stride may change a map's proportions
_BATCHED_RANK = 4


@dataclass(frozen=True)
class Map:
    values: np.ndarray  # (height, width)
    holds_classes: bool
    class_count: int | None = None  # if it was made from their scores

    @classmethod
    def of(cls, output: np.ndarray, seen: tuple[float, float]) -> "Map | None":
        """None unless `output` is a map of one image, which the network saw at the size `seen`."""
        if not may_be_map(output.shape):
            return None
        height, width = output.shape[-2:]
        # With fewer axes, only its proportions tell a map from a sequence of vectors.
        stretch = abs(math.log(width / height * seen[1] / seen[0]))
        if output.ndim < _BATCHED_RANK and stretch > math.log(_MOST_STRETCH):
            return None
        planes = output.reshape(-1, height, width)
        if len(planes) > 1:
            return cls(planes.argmax(axis=0), True, len(planes))
        return cls(planes[0], planes.dtype.kind in "biu")

    def shares(self) -> list[tuple[int, float]]:
        """Each class that is there and its part of the area, the largest first."""
        if self.class_count:
            counts = np.bincount(self.values.ravel())
            classes = counts.nonzero()[0]
            counts = counts[classes]
        else:
            classes, counts = np.unique(self.values, return_counts=True)
        order = np.argsort(-counts, kind="stable")
        return [(int(classes[i]), int(counts[i]) / self.values.size) for i in order]

    def names_among(self, labels: Sequence[str] | None) -> Sequence[str] | None:
        """`labels`, unless they are of some other output."""
        return labels if labels and self.class_count in (None, len(labels)) else None


def may_be_image(shape: Sequence[int | str]) -> bool:
    """Whether it is ([1,] 1 or 3, height, width)."""
    return len(shape) > 2 and shape[-3] in (1, 3) and may_be_map(shape)


def may_be_map(shape: Sequence[int | str]) -> bool:
    """Whether it is ([1,] [classes,] height, width), where a name stands for any size."""
    if not 2 <= len(shape) <= _BATCHED_RANK or 0 in shape or 1 in shape[-2:]:
        return False
    return len(shape) < _BATCHED_RANK or shape[0] == 1 or isinstance(shape[0], str)
