"""Weights that training left, as against those that someone wrote for their exact arithmetic."""

import numpy as np

_STEPS_BY_HAND = 16  # filters that people write hold whole numbers, or at the finest sixteenths
_MOST_ZEROS = 0.1  # as a share of the weights


def is_written_by_hand(array: np.ndarray) -> bool:
    # The first filter settles it quickly for trained weights.
    parts = (part * float(_STEPS_BY_HAND) for part in (array[0], array))
    return all((part == np.round(part)).all() for part in parts)


def looks_trained(array: np.ndarray) -> bool:
    return not is_written_by_hand(array) and bool((array == 0).mean() < _MOST_ZEROS)
