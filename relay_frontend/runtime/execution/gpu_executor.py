"""A model on one GPU. Its callers share the weights; each stream has its own working memory."""

import functools
import threading
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

import tvm_ffi

from relay_frontend.runtime.artifact import Artifact
from relay_frontend.runtime.execution import gpu_streams
from relay_frontend.runtime.execution.executor import Executor, ignore_sizes
from relay_frontend.runtime.execution.gpu import Gpu, are_on_host
from relay_frontend.runtime.execution.gpu_memory import Pool
from relay_frontend.runtime.execution.slots import Slots

_MOST_CONTEXTS = 32  # PyTorch deals out as many streams in turn
_CALLS_KEPT = 2  # whose outputs' memory a context keeps: a loop holds one while it makes the next


class GpuExecutor(Executor):
    device: Gpu

    def __init__(self, artifact: Artifact, device: Gpu) -> None:
        signature = artifact.signature
        self._is_static = signature.is_static
        self._tensors_a_call = len(signature.inputs) + len(signature.outputs) + len(artifact.faults)
        self._contexts: OrderedDict[int, _Context] = OrderedDict()  # by stream; the latest last
        self._contexts_lock = threading.Lock()
        self._idle_streams: list[gpu_streams.OwnStream] = []
        super().__init__(artifact, device)

    def use_weights(self, prepared: Sequence[Any]) -> None:
        with self._contexts_lock:
            self._contexts.clear()  # their graphs have the old weights' addresses
        super().use_weights(prepared)

    def run(self, inputs: Sequence[Any], note_sizes: Any = ignore_sizes) -> list[Any]:
        def on_current_stream() -> list[Any]:
            context = self._context()
            with context.lock:
                tensors = [self.device.lend(tensor, context.pool.allocate) for tensor in inputs]
                results = context.run(tensors, note_sizes)
                return self.device.outputs_of(results, inputs, self._faults)

        def on_own_stream() -> list[Any]:
            """Threads whose arrays are on the host would otherwise queue behind each other."""
            try:
                stream = self._idle_streams.pop()
            except IndexError:
                stream = gpu_streams.OwnStream(self.device.index)
            try:
                with tvm_ffi.use_raw_stream(self.device.device, stream.handle):
                    return on_current_stream()
            finally:
                self._idle_streams.append(stream)

        has_stream = self.device.stream or not are_on_host(inputs)
        return self.device.run(on_current_stream if has_stream else on_own_stream, inputs)

    def _run_main(self, main: Any, tensors: Sequence[Any], note_sizes: Any = ignore_sizes) -> Any:
        context = self._context()
        with context.lock:
            return context.run_main(main, tensors, note_sizes)

    def _context(self) -> "_Context":
        key = gpu_streams.identity_of(self.device.stream)
        with self._contexts_lock:
            if key not in self._contexts:
                if len(self._contexts) == _MOST_CONTEXTS:
                    self._contexts.popitem(last=False)
                pool = Pool(self.device.index, _CALLS_KEPT * self._tensors_a_call)
                self._contexts[key] = _Context(
                    self.device, self._new_vm(), self._weights, pool, self._is_static
                )
            self._contexts.move_to_end(key)
            return self._contexts[key]


class _Context:
    """What the calls on one stream use, one at a time."""

    def __init__(self, gpu: Gpu, vm: Any, weights: Any, pool: Pool, is_static: bool) -> None:
        self.lock = threading.Lock()
        self.pool = pool
        self._weights = weights
        # TVM holds what it calls back, so none of these may hold the context.
        reserve = tvm_ffi.convert(Slots(gpu.allocate, may_grow=not is_static).reserve)
        self._memory = reserve, tvm_ffi.convert(pool.allocate)
        self._read_sizes = tvm_ffi.convert(functools.partial(_read_sizes, gpu))
        self._launch = tvm_ffi.convert(_Graphs(gpu, vm, weights, reserve).launch)
        self._main = vm["main"]
        self._replay = vm["with_graphs"] if is_static else None

    def run(self, tensors: Sequence[Any], note_sizes: Any) -> Any:
        if self._replay is None:
            return self.run_main(self._main, tensors, note_sizes)
        return self._replay(*tensors, self._weights, *self._memory, self._launch)

    def run_main(self, main: Any, tensors: Sequence[Any], note_sizes: Any) -> Any:
        return main(*tensors, self._weights, *self._memory, note_sizes, self._read_sizes)


class _Graphs:
    """The runs of a static model's kernels that touch only its weights and its slots."""

    def __init__(self, gpu: Gpu, vm: Any, weights: Any, reserve: Any) -> None:
        self._gpu = gpu
        self._vm = vm
        self._arguments = weights, reserve
        self._captured: dict[int, gpu_streams.Graph | None] = {}

    def launch(self, number: int) -> None:
        if graph := self._captured.get(number):
            graph.launch(self._gpu.stream)
            return
        launch_kernels = functools.partial(self._vm[f"graph{number}"], *self._arguments)
        launch_kernels()  # first, so that no code is loaded and no slot made in the capture
        self._captured[number] = gpu_streams.capture(self._gpu.index, launch_kernels)


def _read_sizes(gpu: Gpu, counts: Any) -> Any:
    return tvm_ffi.Shape(gpu.fetch(counts).tolist())
