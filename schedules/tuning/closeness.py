"""How far results are from their reference, each value at its own scale."""

import math

import numpy as np

LIMIT = 1e-4
# A sum that cancels keeps the rounding of its terms, which are about as large as its neighbours.
# The largest of a million normal values is 8 times their median, and activations have longer tails.
_NEIGHBOURS_OVER_MEDIAN = 32


def relative_errors(
    ours: np.ndarray, theirs: np.ndarray, terms: np.ndarray | None = None
) -> np.ndarray:
    """Each difference over its value's scale; infinite where NaNs, infinities or integers differ.

    A value's scale is its magnitude, or that of the `terms` it was summed from if they are larger.
    It is never more than the largest finite value. Terms that are not given are guessed.
    """
    same = (ours == theirs) | ((ours != ours) & (theirs != theirs))
    if theirs.dtype.kind != "f" or same.all():
        return np.where(same, 0.0, math.inf)
    magnitudes = np.abs(np.nan_to_num(theirs, nan=0, posinf=0, neginf=0))
    floor = _NEIGHBOURS_OVER_MEDIAN * typical_magnitude(theirs) if terms is None else terms
    scales = np.fmin(np.fmax(magnitudes, floor, dtype=np.float64), magnitudes.max())
    with np.errstate(all="ignore"):
        errors = np.abs(np.subtract(ours, theirs, dtype=np.float64)) / scales
    return np.where(same, 0.0, np.where(np.isnan(errors), math.inf, errors))


def typical_magnitude(values: np.ndarray) -> float:
    """The median of the distinct ones, so that neither zeros nor a mask's fill value decide it."""
    distinct = np.unique(np.abs(values[np.isfinite(values) & (values != 0)]))
    return float(distinct[(len(distinct) - 1) // 2]) if len(distinct) else 0.0
