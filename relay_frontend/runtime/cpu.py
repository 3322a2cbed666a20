"""Running on the CPU."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from schedules import threads

from . import arrays, library

T = TypeVar("T")


class Cpu:
    id = library.CPU

    def __init__(self, thread_count: int | None) -> None:
        self._threads = thread_count

    @property
    def parallelism(self) -> int:
        return self._threads or threads.default_count()

    def __str__(self) -> str:
        return f"threads: {self.parallelism}"

    def run(self, job: Callable[[], T], inputs: Sequence[Any] = ()) -> T:
        return threads.run(job, self._threads)

    def lend(self, tensor: Any) -> Any:
        return library.lend(arrays.to_numpy(tensor))

    def fetch(self, tensor: Any) -> np.ndarray:
        return np.from_dlpack(tensor)

    def synchronize(self) -> None:
        """A kernel has ended when its call returns."""
