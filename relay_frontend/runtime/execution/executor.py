"""An artifact's code and weights, loaded into TVM's virtual machine."""

import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any

import tvm_ffi

from relay_frontend.runtime.artifact import Artifact
from relay_frontend.runtime.execution.cpu import Cpu
from relay_frontend.runtime.execution.gpu import Gpu
from relay_frontend.runtime.execution.library import POOLED_ALLOCATOR, new_vm
from relay_frontend.runtime.execution.slots import Slots, allocate
from schedules.host.loading import load_library

Device = Cpu | Gpu
_ignore = tvm_ffi.convert(lambda _sizes: None)


class Executor:
    """Runs one artifact. Make it, and use all but its `run`, in jobs of its device's `run`."""

    def __init__(self, artifact: Artifact, device: Device) -> None:
        self.device = device
        self._faults = artifact.faults
        self._memory = tuple(map(tvm_ffi.convert, (Slots().reserve, allocate)))
        self._library = load_library(artifact.library)
        self.use_weights(artifact.weights)
        vm = new_vm(self._library, device.id, POOLED_ALLOCATOR)
        self._main = vm["replay" if artifact.replays else "main"]
        self._one_at_a_time = threading.Lock()

    def use_weights(self, prepared: Sequence[Any]) -> None:
        self._weights = tvm_ffi.Array(list(map(self.device.lend, prepared)))

    def run(self, inputs: Sequence[Any], note_sizes: Callable[..., None] = _ignore) -> list[Any]:
        """The outputs for inputs that fit the signature: on the GPU if any is, else as NumPy's."""
        return self.device.call(lambda lent: self._invoke(lent, note_sizes), inputs, self._faults)

    def run_observed(self, inputs: Sequence[Any], observe: Callable[..., None]) -> None:
        """Run once, with `observe(function, symbol, is_before, result, *args)` around each call."""
        vm = new_vm(self._library, self.device.id, POOLED_ALLOCATOR)
        vm["set_instrument"](observe)
        vm["main"](*map(self.device.lend, inputs), self._weights, *self._memory, _ignore)

    def bound_kernel(self, symbol: str, *buffers: Any) -> Callable[[], None]:
        """A call of the library's kernel `symbol` on `buffers`, or on the device's copies."""
        kernel = self._library.get_function(symbol, query_imports=True)
        return functools.partial(kernel, *map(self.device.lend, buffers))

    def _invoke(self, tensors: Sequence[Any], note_sizes: Any) -> Any:
        with self._one_at_a_time:
            return self._main(*tensors, self._weights, *self._memory, note_sizes)
