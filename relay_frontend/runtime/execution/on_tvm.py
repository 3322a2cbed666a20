"""The models that run on TVM's virtual machine: a GPU's, and those of format version 1."""

import threading
import time
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from relay_frontend.runtime.artifact import Artifact, KernelInfo
from relay_frontend.runtime.execution.cpu import Cpu
from relay_frontend.runtime.execution.executor import CpuExecutor, Executor
from relay_frontend.runtime.execution.gpu import Gpu
from relay_frontend.runtime.execution.gpu_executor import GpuExecutor
from relay_frontend.runtime.execution.pooled_executor import PooledExecutor
from schedules.host.machine import require_supported

T = TypeVar("T")


class Executors:
    """One for each device that has been used. TVM's runtime must be loaded."""

    def __init__(self, artifact: Artifact, threads: int | None) -> None:
        self._artifact = artifact
        self._threads = threads
        self._loaded: dict[str, Executor] = {}
        self._loading = threading.Lock()

    def on(self, home: str) -> Executor:
        if home not in self._loaded:
            if home == "cpu":
                self._load_on_cpu()
            else:
                self._load_on_gpu(home)
        return self._loaded[home]

    def run_job(self, home: str, job: Callable[[Executor], T], tensors: Sequence[Any] = ()) -> T:
        """Run `job` where the device wants it run, with the code loaded."""
        executor = self.on(home)
        return executor.device.run(lambda: job(executor), tensors)

    def _load_on_cpu(self) -> None:
        """With no lock, which a fork could leave held."""
        require_supported(self._artifact.machine)
        cpu = Cpu(self._threads)
        cpu.run(
            lambda: (
                self._loaded.get("cpu")
                or self._loaded.setdefault("cpu", CpuExecutor(self._artifact, cpu))
            )
        )

    def _load_on_gpu(self, home: str) -> None:
        gpu = Gpu(int(home.removeprefix("cuda:")))
        require_supported(self._artifact.machine, gpu.index)
        kind = GpuExecutor if self._artifact.uses_slots else PooledExecutor
        with self._loading:
            if home not in self._loaded:
                self._loaded[home] = gpu.run(lambda: kind(self._artifact, gpu))


class TvmTimer:
    """What a profile asks of a model. Use it inside a job."""

    def __init__(
        self, executor: Executor, kernels: Sequence[KernelInfo], inputs: Sequence[Any]
    ) -> None:
        self.device = str(executor.device)
        self.parallelism = executor.device.parallelism
        self._executor = executor
        self._symbols = {kernel.symbol for kernel in kernels}
        self._inputs = inputs

    def kernel_seconds(self) -> list[float]:
        moments: list[float] = []

        def observe(_function: object, symbol: str, *_: object) -> None:
            if symbol in self._symbols:
                self._executor.device.synchronize()
                moments.append(time.perf_counter())

        self._executor.run_observed(self._inputs, observe)
        return [end - start for start, end in zip(moments[::2], moments[1::2])]

    def probe(self, symbol: str, *buffers: np.ndarray) -> Callable[[], None]:
        launch = self._executor.bound_kernel(symbol, *buffers)

        def run() -> None:
            launch()
            self._executor.device.synchronize()

        return run
