"""Running on a CUDA GPU, in order with the caller's stream."""

import contextlib
import ctypes
import re
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, TypeVar

import numpy as np
import tvm_ffi

from relay_frontend.runtime import arrays
from schedules.host.cuda_driver import cuda_runtime
from schedules.host.statuses import without_statuses

T = TypeVar("T")

_DEFAULT_STREAM_IN_DLPACK = 1
_OUT_OF_MEMORY = re.compile("out.of.memory", re.IGNORECASE)  # the driver's has underscores


class Gpu:
    """GPU 0. All models share its memory pool, so they share what keeps that in order."""

    id = (2, 0)  # DLPack's device type and index
    parallelism = 1024  # for a probe: enough blocks to fill it

    _lock = threading.RLock()  # an allocation on any thread would also break a graph's capture
    _stream: ClassVar[int] = 0  # that of the latest job

    def __init__(self) -> None:
        self._device = tvm_ffi.device(*self.id)
        self._shapes: list[tuple[int, ...]] = []  # of the latest inputs

    def __str__(self) -> str:
        return f"device: {self._device}"

    def run(self, job: Callable[[], T], inputs: Sequence[Any] = ()) -> T:
        """Queue `job`'s kernels on the stream that is current for `inputs`."""
        if any(arrays.is_torch(tensor) and tensor.is_cuda for tensor in inputs):
            stream = sys.modules["torch"].cuda.current_stream(self.id[1]).cuda_stream
        else:
            stream = tvm_ffi.get_raw_stream(self._device)
        with Gpu._lock, _current(self.id[1]), tvm_ffi.use_raw_stream(self._device, stream):
            _refuse_capture(stream)
            try:
                self._make_way(stream, [tuple(tensor.shape) for tensor in inputs])
                return job()
            except RuntimeError as error:
                if not _OUT_OF_MEMORY.search(str(error)):
                    raise
                cuda_runtime().cudaGetLastError()  # or the next launch would report it again
                raise MemoryError(f"the GPU is out of memory: {_free_memory()}") from None

    def call(
        self, main: Callable[..., Any], inputs: Sequence[Any], faults: Sequence[str]
    ) -> list[Any]:
        """The outputs of `main`: on the GPU if any input is, and else as NumPy's."""

        def job() -> list[Any]:
            outputs = without_statuses(list(main(list(map(self.lend, inputs)))), faults, self.fetch)
            is_on_host = all(arrays.device_of(tensor) == "cpu" for tensor in inputs)
            return list(map(self.fetch, outputs)) if is_on_host else outputs

        return self.run(job, inputs)

    def lend(self, tensor: Any) -> Any:
        """A tensor on the GPU as it is, and a copy of one on the host."""
        if arrays.device_of(tensor) == "cpu":
            array = arrays.for_kernels(arrays.to_numpy(tensor))
            dtype = tvm_ffi.dtype(array.dtype.name)
            copy = _call(
                "TVMTensorAllocWithScope", tvm_ffi.Shape(array.shape), dtype, self._device, None
            )
            if array.size:
                _call(
                    "TVMTensorCopyFromBytes", copy, ctypes.c_void_p(array.ctypes.data), array.nbytes
                )
            return copy
        if arrays.is_torch(tensor):
            tensor = tensor.detach().resolve_neg()
            if not tensor.is_contiguous() or tensor.data_ptr() % arrays.ALIGNMENT:
                tensor = tensor.clone(memory_format=sys.modules["torch"].contiguous_format)
            if not tensor.numel():  # its strides may be any
                return self.lend(tensor.cpu())
            return tvm_ffi.from_dlpack(tensor)
        lent = tvm_ffi.from_dlpack(
            tensor.__dlpack__(stream=Gpu._stream or _DEFAULT_STREAM_IN_DLPACK)
        )
        if not lent.is_contiguous() or lent.data_ptr() % arrays.ALIGNMENT:
            raise ValueError(
                f"a GPU array must be contiguous and aligned to {arrays.ALIGNMENT} bytes"
            )
        return lent

    def fetch(self, tensor: Any) -> np.ndarray:
        self.synchronize()
        array = arrays.empty(tuple(tensor.shape), str(tensor.dtype))
        if array.size:
            _call("TVMTensorCopyToBytes", tensor, ctypes.c_void_p(array.ctypes.data), array.nbytes)
        return array

    def synchronize(self) -> None:
        _call("Device_StreamSync", self._device, Gpu._stream)

    def _make_way(self, stream: int, shapes: list[tuple[int, ...]]) -> None:
        """The pool takes memory back while kernels still use it, which is safe on one stream."""
        if stream != Gpu._stream:
            _call("Device_StreamSyncFromTo", self._device, Gpu._stream, stream)
            Gpu._stream = stream
        if shapes and self._shapes and shapes != self._shapes:  # else it keeps blocks of every size
            tvm_ffi.get_global_func("vm.builtin.memory_manager.clear")()
        self._shapes = shapes or self._shapes


@contextlib.contextmanager
def _current(index: int) -> Iterator[None]:
    """TVM makes its GPU the thread's current one, which would move PyTorch's next tensors too."""
    runtime = cuda_runtime()
    before = ctypes.c_int(index)
    runtime.cudaGetDevice(ctypes.byref(before))
    if before.value == index:
        yield
        return
    runtime.cudaSetDevice(index)
    try:
        yield
    finally:
        runtime.cudaSetDevice(before)


def _refuse_capture(stream: int) -> None:
    """The caller's graph would keep the addresses of memory that the pool hands out again."""
    status = ctypes.c_int()
    cuda_runtime().cudaStreamIsCapturing(ctypes.c_void_p(stream), ctypes.byref(status))
    if status.value:
        raise ValueError("a model cannot run on a stream that is capturing a CUDA graph")


def _call(name: str, *args: Any) -> Any:
    return tvm_ffi.get_global_func(f"runtime.{name}")(*args)


def _free_memory() -> str:
    free, total = ctypes.c_size_t(), ctypes.c_size_t()
    cuda_runtime().cudaMemGetInfo(ctypes.byref(free), ctypes.byref(total))
    return f"{free.value / 2**20:,.0f} of its {total.value / 2**20:,.0f} MiB are free"
