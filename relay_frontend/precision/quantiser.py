"""The steps in which activations and weights become 8-bit integers."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from relay_frontend.precision.layers import Layer
from schedules.planning.narrowing import ChannelStatistics

_LEVELS = 255
_LARGEST_WEIGHT = 127
_LARGEST_PAIR = 128  # times 255, it still fits 16 bits
# How far each channel's step follows its own range, and not the widest: the rest is its margin.
_SMOOTHINGS = (0, 0.25, 0.5, 0.75)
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
    """Steps that cover each channel's range, and share the error between data and weights."""
    below = np.maximum(-seen.low, 0).astype("float64")
    above = np.maximum(seen.high, 0).astype("float64")
    zero = _zero_point(below, above)
    needed = np.maximum(above / (_LEVELS - zero), below / max(zero, 1))
    widest = needed.max() if needed.max() > _TINY else 1 / _LEVELS
    shares = np.maximum(needed / widest, _NARROWEST_SHARE)
    candidates = [widest * shares**smoothing for smoothing in _SMOOTHINGS]
    errors = [_errors(candidates, seen, layer) for layer in readers]
    steps = candidates[int(np.argmin(np.sum(errors, 0)))]
    return Quantisation(steps.astype("float32"), zero + np.iinfo(dtype).min, dtype, seen.mean)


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


def _errors(candidates: Sequence[np.ndarray], seen: ChannelStatistics, layer: Layer) -> list[float]:
    """For each choice of steps, the energy of the layer's error, up to a factor."""
    inputs, outputs = layer.matrix.shape[-2:]
    by_tap = layer.matrix.reshape(-1, inputs, outputs)
    energies = np.square(by_tap).sum(0)
    peaks = np.abs(by_tap).max(0)
    variances = np.maximum(seen.mean_square - np.square(seen.mean), 0)

    def error(steps: np.ndarray) -> float:
        shares = (steps / steps.max()).astype("float32")
        of_data = (energies * layer.by_channel(np.square(shares))).sum()
        if layer.is_depthwise:  # its weights stay in float32
            return float(of_data)
        scales = (peaks * layer.by_channel(shares)).max(0) / _LARGEST_WEIGHT
        spread = layer.by_channel(variances / np.square(steps)).sum(0) * len(by_tap)
        return float(of_data + (np.square(scales) * spread).sum())

    return [error(steps) * steps.max() ** 2 for steps in candidates]
