"""Weights that change between a model's calls, so that `prepare` must run again."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from relay_frontend.runtime import arrays
from relay_frontend.runtime.artifact import Preparation
from relay_frontend.runtime.execution.native import Preparer
from relay_frontend.runtime.runner import Runner


class LiveWeights:
    """Unless they `always_change`, a copy of the last weights tells whether they did.

    A tensor's version counter cannot: it misses writes through `.data` and through NumPy.
    """

    def __init__(self, runner: Runner, preparation: Preparation, always_change: bool) -> None:
        self._runner = runner
        self._always_change = always_change
        self._prepare = Preparer(preparation, runner.threads)
        self._last: list[bytearray] | None = None

    def update(self, weights: Sequence[Any]) -> None:
        """Call it before each call of the model, and with no other call in between."""
        given = [arrays.for_kernels(arrays.to_numpy(weight)) for weight in weights]
        if self._last is not None and all(map(bytearray.__eq__, self._last, map(_bytes, given))):
            return
        self._last = None
        self._runner.use_weights([])  # so that the new ones take the memory of the old
        self._runner.use_weights(self._prepare(given))
        if not self._always_change:
            self._last = [bytearray(_bytes(weight)) for weight in given]


def _bytes(array: np.ndarray) -> memoryview:
    return array.reshape(-1).view(np.uint8).data
