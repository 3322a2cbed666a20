"""Whether weights are still those that a narrow variant was rounded from."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from relay_frontend.runtime import arrays


def are_unchanged(copies: Mapping[str, np.ndarray], weights: Mapping[str, Any]) -> bool:
    """By their bits: a version counter misses writes through `.data` and through NumPy."""
    return all(
        np.array_equal(_bits(copies[name]), _bits(arrays.to_numpy(weight)))
        for name, weight in weights.items()
        if name in copies
    )


def _bits(array: np.ndarray) -> np.ndarray:
    return array.view(f"uint{8 * array.itemsize}")
