"""An artifact as something to run on flat tensors: what our own code uses in place of `Model`."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from relay_frontend.runtime import arrays
from relay_frontend.runtime.artifact import Artifact
from relay_frontend.runtime.execution.cpu import Cpu
from relay_frontend.runtime.execution.executor import Executor
from relay_frontend.runtime.execution.gpu import Gpu
from relay_frontend.runtime.limits import SizeLimit
from relay_frontend.runtime.profile import Profile, measure
from relay_frontend.runtime.signature import Signature
from schedules.host import threads as kernel_threads
from schedules.host.loading import load_tvm_runtime
from schedules.host.machine import require_supported

T = TypeVar("T")
Sizes = dict[str, int]  # the value of each symbolic size

_REMEMBERED_SHAPES = 256


class Runner:
    """Takes one tensor for each input of the signature, and checks them before any kernel runs."""

    def __init__(self, artifact: Artifact, threads: int | None = None) -> None:
        load_tvm_runtime()
        weights = tuple(map(arrays.for_kernels, artifact.weights))
        self.artifact = dataclasses.replace(artifact, weights=weights)
        self.threads = None if threads is None else kernel_threads.checked_count(threads)
        self._limit = SizeLimit(artifact.kernels)
        self._check = functools.lru_cache(_REMEMBERED_SHAPES)(
            functools.partial(_check, artifact.signature, self._limit)
        )
        self._device = (
            Gpu()
            if artifact.machine.kind == "cuda"
            else Cpu(self.threads, artifact.reads_unaligned)
        )
        self._executor: Executor | None = None

    def load_code(self) -> None:
        """Do now what the first run would, so that a machine which the code does not fit shows."""
        self.on_executor(lambda _: None)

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
        home = "cuda:0" if isinstance(self._device, Gpu) else "cpu"
        for info, tensor in zip(self.artifact.signature.inputs, tensors):
            if not (isinstance(tensor, np.generic) or hasattr(tensor, "__dlpack_device__")):
                raise TypeError(
                    f"input {info.name!r} must be a NumPy array or a torch tensor, "
                    f"got a {type(tensor).__name__}"
                )
            if (device := arrays.device_of(tensor)) not in ("cpu", home):
                raise ValueError(
                    f"input {info.name!r} is on {device}, but the model runs on {home}"
                )
        return self._check(*[(tuple(tensor.shape), tensor.dtype) for tensor in tensors])

    def on_executor(self, job: Callable[[Executor], T], tensors: Sequence[Any] = ()) -> T:
        """Run `job` where the device wants it run, with the code loaded."""

        def executor() -> Executor:
            if self._executor is None:
                self._executor = Executor(self.artifact, self._device)
            return self._executor

        if self._executor is None:
            require_supported(self.artifact.machine)
        return self._device.run(lambda: job(executor()), tensors)

    def _run(self, tensors: Sequence[Any]) -> tuple[list[Any], Sizes]:
        sizes = self.check(tensors)
        signature = self.artifact.signature
        executor = self._executor or self.on_executor(lambda executor: executor, tensors)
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
