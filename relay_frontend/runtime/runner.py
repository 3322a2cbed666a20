"""An artifact as something to run on flat tensors: what our own code uses in place of `Model`."""

import copy
import dataclasses
import functools
import re
import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from relay_frontend.runtime import arrays
from relay_frontend.runtime.artifact import Artifact
from relay_frontend.runtime.execution.cpu import Cpu
from relay_frontend.runtime.execution.executor import CpuExecutor, Executor
from relay_frontend.runtime.execution.gpu import Gpu
from relay_frontend.runtime.execution.gpu_executor import GpuExecutor
from relay_frontend.runtime.execution.pooled_executor import PooledExecutor
from relay_frontend.runtime.limits import SizeLimit
from relay_frontend.runtime.profile import Profile, measure
from relay_frontend.runtime.signature import Signature
from schedules.host import cuda_driver
from schedules.host import threads as kernel_threads
from schedules.host.loading import load_tvm_runtime
from schedules.host.machine import require_supported

T = TypeVar("T")
Sizes = dict[str, int]  # the value of each symbolic size

_REMEMBERED_SHAPES = 256
_GPU = re.compile(r"cuda(?::([0-9]{1,4}))?")


class Runner:
    """Takes one tensor for each input of the signature, and checks them before any kernel runs.

    With no `device`, a GPU's model runs where its inputs are, and for the host's on GPU 0.
    """

    def __init__(self, artifact: Artifact, threads: int | None = None, device: Any = None) -> None:
        load_tvm_runtime()
        weights = tuple(map(arrays.for_kernels, artifact.weights))
        self.artifact = dataclasses.replace(artifact, weights=weights)
        self.threads = None if threads is None else kernel_threads.checked_count(threads)
        self._limit = SizeLimit(artifact.kernels)
        self._check = functools.lru_cache(_REMEMBERED_SHAPES)(
            functools.partial(_check, artifact.signature, self._limit)
        )
        self._is_gpu = artifact.machine.kind == "cuda"
        self.device = None if device is None else self._named(device)
        self._executors: dict[str, Executor] = {}  # by device
        self._loading = threading.Lock()

    def on(self, device: Any) -> "Runner":
        """One that runs only on `device`, and shares the code and weights that are loaded."""
        other = copy.copy(self)
        other.device = self._named(device)
        return other

    def load_code(self) -> None:
        """Do now what the first run would, so that a machine which the code does not fit shows."""
        if self._is_gpu and self.device is None:
            require_supported(self.artifact.machine, gpu=None)
            if cuda_driver.gpu_count() > 1:  # then only a call can tell which is meant
                return
        self._executor(self._home(()))

    def run(self, tensors: Sequence[Any]) -> list[Any]:
        """One array for each output of the signature."""
        return self._run(tensors)[0]

    def profile(self, tensors: Sequence[Any]) -> Profile:
        _, sizes = self._run(tensors)
        return self.on_executor(
            lambda executor: measure(executor, self.artifact.kernels, tensors, sizes), tensors
        )

    def check(self, tensors: Sequence[Any]) -> Sizes:
        """Raise unless `tensors` fit the signature."""
        return self._placed(tensors)[1]

    def on_executor(self, job: Callable[[Executor], T], tensors: Sequence[Any] = ()) -> T:
        """Run `job` where the device wants it run, with the code loaded."""
        executor = self._executor(self._home(tensors))
        return executor.device.run(lambda: job(executor), tensors)

    def _named(self, device: Any) -> str:
        """`device` is text, or a device of PyTorch's or TVM's."""
        name = str(device)
        if self._is_gpu and (found := _GPU.fullmatch(name)):
            return f"cuda:{int(found[1] or 0)}"
        if not self._is_gpu and name in ("cpu", "cpu:0"):
            return "cpu"
        example = '"cuda:0"' if self._is_gpu else '"cpu"'
        raise ValueError(
            f"the model was built for {self.artifact.machine.kind}, and cannot run on {name}; "
            f"name a device such as {example}"
        )

    def _home(self, tensors: Sequence[Any]) -> str:
        if not self._is_gpu:
            return "cpu"
        gpus = (name for name in map(arrays.device_of, tensors) if _GPU.fullmatch(name))
        return self.device or next(gpus, "cuda:0")

    def _placed(self, tensors: Sequence[Any]) -> tuple[str, Sizes]:
        """The device that runs `tensors`, and the sizes that they show."""
        inputs = self.artifact.signature.inputs
        for info, tensor in zip(inputs, tensors):
            if not (isinstance(tensor, np.generic) or hasattr(tensor, "__dlpack_device__")):
                raise TypeError(
                    f"input {info.name!r} must be a NumPy array or a torch tensor, "
                    f"got a {type(tensor).__name__}"
                )
        home = self._home(tensors)
        for info, tensor in zip(inputs, tensors):
            if (device := arrays.device_of(tensor)) not in ("cpu", home):
                raise ValueError(
                    f"input {info.name!r} is on {device}, but the model runs on {home}"
                )
        return home, self._check(*[(tuple(tensor.shape), tensor.dtype) for tensor in tensors])

    def _executor(self, home: str) -> Executor:
        if home not in self._executors:
            if self._is_gpu:
                self._load_on_gpu(home)
            else:
                self._load_on_cpu()
        return self._executors[home]

    def _load_on_cpu(self) -> None:
        """With no lock, which a fork could leave held."""
        require_supported(self.artifact.machine)
        cpu = Cpu(self.threads, self.artifact.reads_unaligned)
        cpu.run(
            lambda: (
                self._executors.get("cpu")
                or self._executors.setdefault("cpu", CpuExecutor(self.artifact, cpu))
            )
        )

    def _load_on_gpu(self, home: str) -> None:
        gpu = Gpu(int(home.removeprefix("cuda:")))
        require_supported(self.artifact.machine, gpu.index)
        kind = GpuExecutor if self.artifact.uses_slots else PooledExecutor
        with self._loading:
            if home not in self._executors:
                self._executors[home] = gpu.run(lambda: kind(self.artifact, gpu))

    def _run(self, tensors: Sequence[Any]) -> tuple[list[Any], Sizes]:
        home, sizes = self._placed(tensors)
        signature = self.artifact.signature
        executor = self._executor(home)
        if not signature.found_sizes:
            return executor.run(tensors), sizes
        sizes = dict(sizes)  # `_check` remembers its own

        def note_sizes(found: Sequence[int]) -> None:
            signature.add_found(sizes, found)
            self._limit.check(sizes)

        return executor.run(tensors, note_sizes), sizes


def _check(signature: Signature, limit: SizeLimit, *given: tuple[Sequence[int], Any]) -> Sizes:
    def name(dtype: Any) -> str:
        return dtype.name if isinstance(dtype, np.dtype) else str(dtype).removeprefix("torch.")

    sizes = signature.check([(shape, name(dtype)) for shape, dtype in given])
    limit.check(sizes)
    return sizes
