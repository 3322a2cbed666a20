"""Running on the CPU, through TVM's runtime."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from relay_frontend.runtime import arrays
from schedules.host import cores, threads
from schedules.host.statuses import without_statuses

T = TypeVar("T")


class Cpu:
    id = (1, 0)  # DLPack's device type and index

    def __init__(self, thread_count: int | None) -> None:
        self._threads = thread_count

    @property
    def parallelism(self) -> int:
        return self._threads or cores.default_count()

    def __str__(self) -> str:
        return f"threads: {self.parallelism}"

    def run(self, job: Callable[[], T], inputs: Sequence[Any] = ()) -> T:
        return threads.run(job, self._threads)

    def call(
        self, main: Callable[..., Any], inputs: Sequence[Any], faults: Sequence[str]
    ) -> list[Any]:
        """Only calls of TVM change threads: Python runs slowly on a core whose cache is cold."""
        lent = [self.lend(tensor) for tensor in inputs]

        def job() -> list[Any]:
            results = main(lent)
            # Indexing calls TVM too, which at exit only a job may be doing.
            return [arrays.from_tvm(results[i]) for i in range(len(results))]

        return without_statuses(threads.run(job, self._threads), faults)

    def lend(self, tensor: Any) -> Any:
        return arrays.to_tvm(arrays.for_kernels(arrays.to_numpy(tensor)))

    def synchronize(self) -> None:
        """A kernel has ended when its call returns."""
