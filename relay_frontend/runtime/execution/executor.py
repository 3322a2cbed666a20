"""An artifact's code and weights, loaded into TVM's virtual machine."""

import abc
import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any

import tvm_ffi

from relay_frontend.runtime.artifact import Artifact
from relay_frontend.runtime.execution.cpu import Cpu
from relay_frontend.runtime.execution.gpu import Gpu
from relay_frontend.runtime.execution.slots import Slots, allocate
from schedules.host.loading import load_library

Device = Cpu | Gpu
_POOLED_ALLOCATOR = 2  # TVM's AllocatorType
ignore_sizes = tvm_ffi.convert(lambda _sizes: None)


class Executor(abc.ABC):
    """Runs one artifact. Make it, and use all but its `run`, in jobs of its device's `run`."""

    def __init__(self, artifact: Artifact, device: Device) -> None:
        self.device = device
        self._faults = artifact.faults
        self._library = load_library(artifact.library)
        self.use_weights(artifact.weights)

    def use_weights(self, prepared: Sequence[Any]) -> None:
        self._weights = tvm_ffi.Array(list(map(self.device.lend, prepared)))

    @abc.abstractmethod
    def run(self, inputs: Sequence[Any], note_sizes: Any = ignore_sizes) -> list[Any]:
        """The outputs for inputs that fit the signature: on the GPU if any is, else as NumPy's."""

    def run_observed(self, inputs: Sequence[Any], observe: Callable[..., None]) -> None:
        """Run once, with `observe(function, symbol, is_before, result, *args)` around each call."""
        vm = self._new_vm()
        vm["set_instrument"](observe)
        self._run_main(vm["main"], list(map(self.device.lend, inputs)))

    def bound_kernel(self, symbol: str, *buffers: Any) -> Callable[[], None]:
        """A call of the library's kernel `symbol` on `buffers`, or on the device's copies."""
        kernel = self._library.get_function(symbol, query_imports=True)
        return functools.partial(kernel, *map(self.device.lend, buffers))

    @abc.abstractmethod
    def _run_main(self, main: Any, tensors: Sequence[Any], note_sizes: Any = ignore_sizes) -> Any:
        """The results of a virtual machine's `main`, for tensors that were lent."""

    def _new_vm(self) -> Any:
        vm = self._library["vm_load_executable"]()
        device = self.device.id
        host = () if device == Cpu.id else (*Cpu.id, _POOLED_ALLOCATOR)  # where it works out sizes
        vm["vm_initialization"](*device, _POOLED_ALLOCATOR, *host)
        return vm


class CpuExecutor(Executor):
    device: Cpu

    def __init__(self, artifact: Artifact, device: Cpu) -> None:
        super().__init__(artifact, device)
        self._memory = tuple(map(tvm_ffi.convert, (Slots().reserve, allocate)))
        self._main = self._new_vm()["main"]
        self._one_at_a_time = threading.Lock()

    def run(self, inputs: Sequence[Any], note_sizes: Any = ignore_sizes) -> list[Any]:
        def invoke(tensors: Sequence[Any]) -> Any:
            with self._one_at_a_time:
                return self._run_main(self._main, tensors, note_sizes)

        return self.device.call(invoke, inputs, self._faults)

    def _run_main(self, main: Any, tensors: Sequence[Any], note_sizes: Any = ignore_sizes) -> Any:
        return main(*tensors, self._weights, *self._memory, note_sizes)
