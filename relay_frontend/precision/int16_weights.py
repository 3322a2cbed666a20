"""A layer's weights as int16, scaled so that no row of data can overflow a total."""

import math
from dataclasses import dataclass

import numpy as np

from relay_frontend.precision.layers import Layer
from topi_ext.narrow.rounding import ROW_LENGTH
from topi_ext.nn.winograd import weight_transform

_LARGEST = np.iinfo("int16").max
_SLACK = 1.002  # for the rounding of a row's length in float32
_TINY = 1e-30


@dataclass(frozen=True, eq=False)
class Int16Weights:
    """The weights are `matrix`, times each input's `balance` and each column's step."""

    matrix: np.ndarray
    balance: np.ndarray
    steps: np.ndarray


def int16_weights(layer: Layer, winograd_tile: int | None) -> Int16Weights:
    """Data is rounded after its balance, so each channel gets bits by how much it counts."""
    gains = np.sqrt(layer.gains())
    balance = (gains / max(gains.max(), _TINY)).astype("float32")
    matrix = layer.matrix / np.where(balance > 0, balance, 1)[:, None]
    terms = tuple(range(matrix.ndim - 1))
    if winograd_tile:
        line = weight_transform(winograd_tile)
        both_ways = np.kron(line, line).astype("float32")
        planes = both_ways @ matrix.reshape(9, -1)
        matrix = planes.reshape(len(line), len(line), *matrix.shape[2:])
        terms = (2,)
    # Rounding may lengthen a row or a column by half a step along each of its terms.
    rounding = math.sqrt(math.prod(matrix.shape[axis] for axis in terms)) / 2
    longest = (2**31 - 1) / (ROW_LENGTH * _SLACK + rounding) / _SLACK - rounding
    peaks = np.maximum(np.abs(matrix).max(terms, keepdims=True), np.float32(_TINY))
    matrix = matrix / peaks
    lengths = np.sqrt(np.square(matrix).sum(terms, keepdims=True, dtype="float64"))
    factors = np.minimum(longest / np.maximum(lengths, 1), _LARGEST - 1).astype("float32")
    rounded = np.rint(matrix * factors).astype("int16")
    return Int16Weights(rounded, balance, np.squeeze(peaks / factors, terms))
