"""One CUDA GPU, used in order with the caller's stream."""

import ctypes
import functools
import re
import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
import tvm_ffi

from relay_frontend.runtime import arrays
from relay_frontend.runtime.execution import gpu_memory
from relay_frontend.runtime.execution.gpu_streams import refuse_capture
from schedules.host import cuda_driver
from schedules.host.statuses import without_statuses

T = TypeVar("T")

_DEFAULT_STREAM_IN_DLPACK = 1
_OUT_OF_MEMORY = re.compile("out.of.memory", re.IGNORECASE)  # the driver's has underscores


class Gpu:
    parallelism = 1024  # for a probe: enough blocks to fill it

    def __init__(self, index: int = 0) -> None:
        self.index = index
        self.id = (cuda_driver.CUDA, index)
        self.device = tvm_ffi.device(*self.id)
        self.allocate = functools.partial(gpu_memory.allocate, index)

    def __str__(self) -> str:
        return f"device: {self.device}"

    @property
    def stream(self) -> int:
        """Where this thread's kernels are queued."""
        return tvm_ffi.get_raw_stream(self.device)

    def run(self, job: Callable[[], T], inputs: Sequence[Any] = ()) -> T:
        """Queue `job`'s kernels on the stream that is current for `inputs`."""
        cuda_driver.require_no_fork()
        if any(arrays.is_torch(tensor) and tensor.is_cuda for tensor in inputs):
            stream = sys.modules["torch"].cuda.current_stream(self.index).cuda_stream
        else:
            stream = self.stream
        try:
            with cuda_driver.current_gpu(self.index), tvm_ffi.use_raw_stream(self.device, stream):
                refuse_capture(stream)
                return job()
        except RuntimeError as error:
            if not _OUT_OF_MEMORY.search(str(error)):
                raise
            cuda_driver.cuda_runtime().cudaGetLastError()  # or the next launch would report it
            raise cuda_driver.out_of_memory() from None

    def outputs_of(self, results: Any, inputs: Sequence[Any], faults: Sequence[str]) -> list[Any]:
        """On the GPU if any input is, and else as NumPy's."""
        outputs = without_statuses(list(results), faults, self.fetch)
        return list(map(self.fetch, outputs)) if are_on_host(inputs) else outputs

    def lend(self, tensor: Any, allocate: gpu_memory.Allocate | None = None) -> Any:
        """A tensor on the GPU as it is, and a copy of one on the host."""
        if arrays.device_of(tensor) == "cpu":
            return self._copy_of(arrays.to_numpy(tensor), allocate or self.allocate)
        if arrays.is_torch(tensor):
            tensor = tensor.detach().resolve_neg()
            if not tensor.is_contiguous() or tensor.data_ptr() % arrays.ALIGNMENT:
                tensor = tensor.clone(memory_format=sys.modules["torch"].contiguous_format)
            if not tensor.numel():  # its strides may be any
                return self.lend(tensor.cpu(), allocate)
            return tvm_ffi.from_dlpack(tensor)
        lent = tvm_ffi.from_dlpack(
            tensor.__dlpack__(stream=self.stream or _DEFAULT_STREAM_IN_DLPACK)
        )
        if not lent.is_contiguous() or lent.data_ptr() % arrays.ALIGNMENT:
            raise ValueError(
                f"a GPU array must be contiguous and aligned to {arrays.ALIGNMENT} bytes"
            )
        return lent

    def fetch(self, tensor: Any) -> np.ndarray:
        array = arrays.empty(tuple(tensor.shape), str(tensor.dtype))
        self._copy("cuMemcpyDtoHAsync_v2", array.ctypes.data, tensor.data_ptr(), array.nbytes)
        self.synchronize()
        return array

    def synchronize(self) -> None:
        cuda_driver.call("cuStreamSynchronize", ctypes.c_void_p(self.stream))

    def _copy_of(self, array: np.ndarray, allocate: gpu_memory.Allocate) -> Any:
        array = arrays.for_kernels(array, reads_unaligned=True)
        memory = allocate([array.nbytes])
        self._copy("cuMemcpyHtoDAsync_v2", memory.data_ptr(), array.ctypes.data, array.nbytes)
        self.synchronize()  # from pinned memory, the copy would outlast the call
        return arrays.viewed(memory, array.dtype.name, array.shape)

    def _copy(self, function: str, to: int, source: int, size: int) -> None:
        """On our stream. TVM's copies use the default one, which need not wait for it."""
        if size:
            addresses = map(ctypes.c_void_p, (to, source))
            stream = ctypes.c_void_p(self.stream)
            cuda_driver.call(function, *addresses, ctypes.c_size_t(size), stream)


def are_on_host(tensors: Sequence[Any]) -> bool:
    return all(arrays.device_of(tensor) == "cpu" for tensor in tensors)
