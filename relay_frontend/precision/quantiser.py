"""The steps in which activations and weights become 8-bit integers."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from relay_frontend.precision.layers import Layer
from schedules.kernel.estimate import estimate
from schedules.planning.narrowing import ChannelStatistics

_LEVELS = 255
_LARGEST_WEIGHT = 127
_LARGEST_PAIR = 128  # times 255, it still fits 16 bits
# How far each channel's step follows its own range, and not the widest: the rest is its margin.
_SMOOTHINGS = (0, 0.25, 0.5, 0.75)
_MARGINS = (1, 1.2, 1.5, 2)  # of the steps, beyond what the samples need
# An extreme value has large neighbours, and clamping errs one way while rounding averages out.
_CLAMPED_TOGETHER = 16
_NARROWEST_SHARE = 1 / 256  # of the widest range: a channel that calibration left idle may wake
_TINY = 1e-30


@dataclass(frozen=True, eq=False)
class Quantisation:
    """A value is (its integer - `zero_point`) times its channel's step."""

    steps: np.ndarray
    zero_point: int
    dtype: str
    means: np.ndarray


@dataclass(frozen=True, eq=False)
class Int8Weights:
    """A layer's result is the totals times `scale`, plus `bias`."""

    matrix: np.ndarray
    scale: np.ndarray
    bias: np.ndarray


def quantisation_for(seen: ChannelStatistics, readers: Sequence[Layer], dtype: str) -> Quantisation:
    """Steps that cover each channel's range, with the least error from rounding and clamping."""
    zero = _zero_point(np.maximum(-seen.low, 0), np.maximum(seen.high, 0))
    needed = _needed_steps(seen.low, seen.high, zero)
    held_out = _needed_steps(seen.second_low, seen.second_high, zero)
    models = [_ErrorModel(seen, layer) for layer in readers]
    gains = sum(model.gains for model in models)
    values = seen.samples * max(estimate(readers[0].data.shape[:-1]), 1)
    errors = {}
    for smoothing in _SMOOTHINGS:
        steps = _smoothed(needed, smoothing)
        of_weights = sum(model.of_weights(steps) for model in models)
        for margin in _MARGINS:
            # What a new sample would lose is told by what the most extreme one would have lost.
            excess = np.maximum(needed - margin * _smoothed(held_out, smoothing), 0)
            clamping = np.square(excess * max(zero, _LEVELS - zero)) * _CLAMPED_TOGETHER / values
            of_data = gains @ (np.square(margin * steps) / 12 + clamping)
            errors[smoothing, margin] = of_weights + of_data
    smoothing, margin = min(errors, key=errors.__getitem__)
    steps = (margin * _smoothed(needed, smoothing)).astype("float32")
    return Quantisation(steps, zero + np.iinfo(dtype).min, dtype, seen.mean)


def int8_weights(layer: Layer, data: Quantisation, small_pairs: bool) -> Int8Weights:
    """The bias takes in the data's zero point, and the mean error of the rounded weights."""
    scaled = layer.matrix * layer.by_channel(data.steps)
    terms = tuple(range(scaled.ndim - 1))
    scale = np.abs(scaled).max(terms) / _LARGEST_WEIGHT
    if small_pairs:
        # Each of the two may round up by nearly a half, but their sum is a whole number.
        scale = np.maximum(scale, _largest_pairs(scaled).max(terms) / (_LARGEST_PAIR - 0.01))
    scale = np.maximum(scale, np.float32(_TINY))
    exact = scaled / scale
    matrix = np.rint(exact)
    mean_integers = layer.by_channel((data.means / data.steps).astype("float32"))
    drift = ((matrix - exact) * mean_integers).sum(terms, dtype="float64")
    offset = data.zero_point * matrix.sum(terms, dtype="float64")
    bias = layer.bias - scale * (drift + offset)
    return Int8Weights(matrix.astype("int8"), scale.astype("float32"), bias.astype("float32"))


def has_small_pairs(matrix: np.ndarray) -> bool:
    """For 8-bit weights, as `narrow_product` means it."""
    return bool(_largest_pairs(matrix.astype("int16")).max() <= _LARGEST_PAIR)


def _largest_pairs(matrix: np.ndarray) -> np.ndarray:
    """An odd last input pairs with a zero, and so is no larger than itself."""
    count = matrix.shape[-2] // 2 * 2
    if not count:
        return matrix
    return np.abs(matrix[..., 0:count:2, :] + matrix[..., 1:count:2, :])


def _zero_point(below: np.ndarray, above: np.ndarray) -> int:
    if not below.any():
        return 0
    share = below.sum() / (below.sum() + above.sum())
    return int(np.clip(round(_LEVELS * share), 1, _LEVELS - 1))


def _needed_steps(low: np.ndarray, high: np.ndarray, zero: int) -> np.ndarray:
    """The least that cover each channel's range."""
    reach = np.maximum(high.astype("float64") / (_LEVELS - zero), -low / max(zero, 1))
    return np.maximum(reach, 0)


def _smoothed(needed: np.ndarray, smoothing: float) -> np.ndarray:
    widest = needed.max() if needed.max() > _TINY else 1 / _LEVELS
    return widest * np.maximum(needed / widest, _NARROWEST_SHARE) ** smoothing


class _ErrorModel:
    """The energy of the error in one row of a layer's result."""

    def __init__(self, seen: ChannelStatistics, layer: Layer) -> None:
        inputs, outputs = layer.matrix.shape[-2:]
        by_tap = layer.matrix.reshape(-1, inputs, outputs)
        energies = np.square(by_tap).sum(0).reshape(inputs, layer.groups, -1)
        self.gains = energies.sum(2, dtype="float64").T.reshape(-1)  # of each channel's own error
        self._layer = layer
        self._peaks = np.abs(by_tap).max(0)
        self._variances = np.maximum(seen.mean_square - np.square(seen.mean), 0) * len(by_tap)

    def of_weights(self, steps: np.ndarray) -> float:
        """From rounding them, once they have taken in the data's steps."""
        layer = self._layer
        if layer.is_depthwise:  # its weights stay in float32
            return 0
        shares = (steps / steps.max()).astype("float32")
        scales = (self._peaks * layer.by_channel(shares)).max(0) / _LARGEST_WEIGHT
        spread = layer.by_channel(self._variances / np.square(shares)).sum(0)
        return float((np.square(scales, dtype="float64") * spread).sum() / 12)
