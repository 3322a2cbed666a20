"""An artifact as something to run on flat tensors: what our own code uses in place of `Model`."""

import copy
import dataclasses
import functools
import re
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from relay_frontend.runtime import arrays
from relay_frontend.runtime.artifact import Artifact
from relay_frontend.runtime.execution.native import NativeExecutor
from relay_frontend.runtime.limits import SizeLimit
from relay_frontend.runtime.profile import Profile, measure
from relay_frontend.runtime.signature import Signature
from schedules.host import cores, cuda_driver
from schedules.host.loading import load_tvm_runtime
from schedules.host.machine import require_supported

if TYPE_CHECKING:  # a CPU's model needs none of TVM
    from relay_frontend.runtime.execution.executor import Executor
    from relay_frontend.runtime.execution.on_tvm import Executors

T = TypeVar("T")
Sizes = dict[str, int]  # the value of each symbolic size

_REMEMBERED_SHAPES = 256
_GPU = re.compile(r"cuda(?::([0-9]{1,4}))?")


class Runner:
    """Takes one tensor for each input of the signature, and checks them before any kernel runs.

    With no `device`, a GPU's model runs where its inputs are, and for the host's on GPU 0.
    """

    def __init__(
        self, artifact: Artifact, threads: int | None = None, device: Any = None, streams: int = 1
    ) -> None:
        weights = tuple(map(arrays.for_kernels, artifact.weights))
        self.artifact = dataclasses.replace(artifact, weights=weights)
        self.variant = self.artifact.for_this_machine()
        self.threads = None if threads is None else cores.checked_count(threads)
        self.streams = cores.checked_count(streams, "streams")
        self._limit = SizeLimit(self.variant.kernels)
        self._check = functools.lru_cache(_REMEMBERED_SHAPES)(
            functools.partial(_check, artifact.signature, self._limit)
        )
        self._is_gpu = artifact.machine.kind == "cuda"
        self.device = None if device is None else self._named(device)
        self._input_count = len(artifact.signature.inputs)
        self._native: list[NativeExecutor] = []  # once loaded; copies of this runner share it
        self._on_tvm: Executors | None = None
        if not artifact.has_runtime:
            load_tvm_runtime()
            from relay_frontend.runtime.execution import on_tvm

            self._on_tvm = on_tvm.Executors(self.artifact, self.threads)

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
        if self._on_tvm is None:
            self._native_executor()
        else:
            self._on_tvm.on(self._home(()))

    def run(self, tensors: Sequence[Any]) -> list[Any]:
        """One array for each output of the signature."""
        if "torch._dynamo" in sys.modules and sys.modules["torch"].compiler.is_dynamo_compiling():
            # torch.compile would trace what follows, and swap the arrays whose addresses it takes.
            return sys.modules["torch"].compiler.disable(self.run)(tensors)
        if self._on_tvm is not None:
            return self._run_on_tvm(self._on_tvm, tensors)[0]
        given = self._as_arrays(tensors)
        return (self._native[0] if self._native else self._native_executor()).run(given, self.check)

    def profile(self, tensors: Sequence[Any]) -> Profile:
        kernels = self.variant.kernels
        if self._on_tvm is not None:
            from relay_frontend.runtime.execution.on_tvm import TvmTimer

            _, sizes = self._run_on_tvm(self._on_tvm, tensors)
            return self.on_executor(
                lambda executor: measure(TvmTimer(executor, kernels, tensors), kernels, sizes),
                tensors,
            )
        sizes = self.check(tensors)
        with self._native_executor().timing(self._as_arrays(tensors), self.check) as timer:
            timer.kernel_seconds()
            found = {name: timer.size_of(name) for name in self.artifact.signature.found_sizes}
            return measure(timer, kernels, sizes | found)

    def kernel_seconds(self, tensors: Sequence[Any]) -> list[float]:
        """Of each kernel in one call of a model on the C runtime."""
        with self._native_executor().timing(self._as_arrays(tensors), self.check) as timer:
            return timer.kernel_seconds()

    def use_weights(self, prepared: Sequence[np.ndarray]) -> None:
        """In place of the artifact's. No call may be running."""
        if self._on_tvm is None:
            self._native_executor().use_weights(prepared)
        else:
            self.on_executor(lambda executor: executor.use_weights(prepared))

    def check(self, tensors: Sequence[Any]) -> Sizes:
        """Raise unless `tensors` fit the signature."""
        return self._placed(tensors)[1]

    def on_executor(self, job: "Callable[[Executor], T]", tensors: Sequence[Any] = ()) -> T:
        """For a model on TVM's runtime: run `job` where the device wants it run."""
        assert self._on_tvm is not None
        return self._on_tvm.run_job(self._home(tensors), job, tensors)

    def _as_arrays(self, tensors: Sequence[Any]) -> Sequence[np.ndarray]:
        """The runtime checks their shapes itself."""
        if len(tensors) != self._input_count:
            self.check(tensors)
        for tensor in tensors:
            if type(tensor) is not np.ndarray:
                break
        else:
            return tensors
        if not all(map(arrays.is_plain_torch, tensors)):
            self.check(tensors)
        return list(map(arrays.to_numpy, tensors))

    def _native_executor(self) -> NativeExecutor:
        """With no lock, which a fork could leave held."""
        if not self._native:
            variant = self.variant
            require_supported(variant.machine)
            executor = NativeExecutor(
                variant.library, variant.signature, self.threads, self.streams
            )
            executor.use_weights(variant.weights)
            self._native.append(executor)
            del self._native[1:]
        return self._native[0]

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

    def _run_on_tvm(
        self, executors: "Executors", tensors: Sequence[Any]
    ) -> tuple[list[Any], Sizes]:
        home, sizes = self._placed(tensors)
        signature = self.artifact.signature
        executor = executors.on(home)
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
