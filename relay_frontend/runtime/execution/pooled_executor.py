"""A GPU model whose file lacks `uses_slots`, so that its memory comes from TVM's pool."""

import threading
from collections.abc import Sequence
from typing import Any, ClassVar

import tvm_ffi

from relay_frontend.runtime.artifact import Artifact
from relay_frontend.runtime.execution.executor import Executor, ignore_sizes
from relay_frontend.runtime.execution.gpu import Gpu

_DEFAULT_STREAM = 0


class PooledExecutor(Executor):
    """The pool is safe on one stream, and TVM reads sizes on the default one: so all run there."""

    device: Gpu
    _lock = threading.Lock()
    _last_streams: ClassVar[dict[int, int]] = {}  # by GPU: it may still read a dropped output

    def __init__(self, artifact: Artifact, device: Gpu) -> None:
        super().__init__(artifact, device)
        self._main = self._new_vm()["main"]
        self._shapes: list[tuple[int, ...]] = []  # of the latest inputs

    def run(self, inputs: Sequence[Any], note_sizes: Any = ignore_sizes) -> list[Any]:
        def job() -> list[Any]:
            results = self._run_main(self._main, list(map(self.device.lend, inputs)), note_sizes)
            return self.device.outputs_of(results, inputs, self._faults)

        return self.device.run(job, inputs)

    def _run_main(self, main: Any, tensors: Sequence[Any], note_sizes: Any = ignore_sizes) -> Any:
        gpu = self.device
        stream = gpu.stream
        shapes = [tuple(tensor.shape) for tensor in tensors]
        with self._lock, tvm_ffi.use_raw_stream(gpu.device, _DEFAULT_STREAM):
            for earlier in {self._last_streams.get(gpu.index, stream), stream}:
                self._order(earlier, _DEFAULT_STREAM)
            self._last_streams[gpu.index] = stream
            if self._shapes and shapes != self._shapes:  # else it keeps blocks of every size
                tvm_ffi.get_global_func("vm.builtin.memory_manager.clear")()
            self._shapes = shapes
            try:
                return main(*tensors, self._weights, None, None, note_sizes)
            finally:
                self._order(_DEFAULT_STREAM, stream)

    def _order(self, earlier: int, later: int) -> None:
        if earlier != later:
            wait = tvm_ffi.get_global_func("runtime.Device_StreamSyncFromTo")
            wait(self.device.device, earlier, later)
