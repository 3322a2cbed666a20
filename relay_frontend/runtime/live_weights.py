"""Weights that change between a model's calls, so that `prepare` must run again."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from relay_frontend.runtime import arrays
from relay_frontend.runtime.artifact import Preparation
from relay_frontend.runtime.execution.executor import Executor
from relay_frontend.runtime.execution.library import CPU, POOLED_ALLOCATOR, lend, new_vm
from relay_frontend.runtime.runner import Runner
from schedules.host.loading import load_library
from schedules.host.statuses import without_statuses


class LiveWeights:
    """Unless they `always_change`, a copy of the last weights tells whether they did.

    A tensor's version counter cannot: it misses writes through `.data` and through NumPy.
    """

    def __init__(self, runner: Runner, preparation: Preparation, always_change: bool) -> None:
        self._runner = runner
        self._faults = preparation.faults
        self._always_change = always_change
        self._library = load_library(preparation.library)
        self._prepare = new_vm(self._library, CPU, POOLED_ALLOCATOR)["prepare"]
        self._last: list[bytearray] | None = None

    def update(self, weights: Sequence[Any]) -> None:
        """Call it before each call of the model, and with no other call in between."""
        given = [arrays.for_kernels(arrays.to_numpy(weight)) for weight in weights]
        if self._last is not None and all(map(bytearray.__eq__, self._last, map(_bytes, given))):
            return
        self._last = None
        if self._always_change:
            self._runner.on_executor(lambda executor: self._replace(executor, given))
            return
        # Of copies, since a weight that needs no preparing is used where it lies.
        copies = [arrays.for_kernels(weight.copy()) for weight in given]
        self._runner.on_executor(lambda executor: self._replace(executor, copies))
        self._last = [bytearray(_bytes(weight)) for weight in copies]

    def _replace(self, executor: Executor, weights: Sequence[np.ndarray]) -> None:
        executor.use_weights([])  # so that the new ones take the memory of the old
        results = self._prepare(list(map(lend, weights)), None, None, None)
        executor.use_weights(without_statuses(list(map(arrays.from_tvm, results)), self._faults))


def _bytes(array: np.ndarray) -> memoryview:
    return array.reshape(-1).view(np.uint8).data
