"""What a build at a narrow precision is given."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from tvm.target import Target


@dataclass(frozen=True, eq=False)
class ChannelStatistics:
    """Of a layer's data on the calibration samples, with one entry for each channel."""

    low: np.ndarray  # this and `high` leave outliers out
    high: np.ndarray
    second_low: np.ndarray  # these two leave out each channel's most extreme sample
    second_high: np.ndarray
    samples: int
    mean: np.ndarray
    mean_square: np.ndarray


@dataclass(frozen=True, eq=False)
class Narrowing:
    ceilings: Mapping[str, str]  # precisions, by the beginnings of layers' names
    # By a layer's place among `layers_of` the graph. One that has none cannot take int8.
    statistics: Mapping[int, ChannelStatistics] = field(default_factory=dict)
    # Whose arithmetic to take, where a build for that machine is to be tried on this one.
    chosen_for: Target | None = None
