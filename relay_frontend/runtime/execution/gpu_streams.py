"""CUDA's streams, and graphs that are captured with no harm to other threads."""

import ctypes
from collections.abc import Callable

import tvm_ffi

from relay_frontend.runtime.execution.gpu_memory import release_with
from schedules.host import cuda_driver

_NON_BLOCKING = 1  # while a stream of the other kind captures, no thread may use the default one
_RELAXED = 2  # in the global mode, which TVM's capture uses, no thread may allocate or pin memory


class OwnStream:
    """On the current GPU, which is `index`."""

    def __init__(self, index: int) -> None:
        self.handle = cuda_driver.ask("cuStreamCreate", ctypes.c_void_p, _NON_BLOCKING)
        release_with(self, index, "cuStreamDestroy_v2", self.handle)


class Graph:
    def __init__(self, index: int, captured: ctypes.c_void_p) -> None:
        flags = ctypes.c_ulonglong(0)
        handle = cuda_driver.ask("cuGraphInstantiateWithFlags", ctypes.c_void_p, captured, flags)
        release_with(self, index, "cuGraphExecDestroy", handle)
        self._handle = ctypes.c_void_p(handle)

    def launch(self, stream: int) -> None:
        cuda_driver.call("cuGraphLaunch", self._handle, ctypes.c_void_p(stream))


def capture(index: int, launch_kernels: Callable[[], object]) -> Graph | None:
    """None if another thread spoilt the capture, as waiting for the whole GPU does."""
    stream = OwnStream(index)
    handle = ctypes.c_void_p(stream.handle)
    captured = ctypes.c_void_p()
    cuda_driver.call("cuStreamBeginCapture_v2", handle, _RELAXED)
    try:
        try:
            with tvm_ffi.use_raw_stream(tvm_ffi.device(cuda_driver.CUDA, index), stream.handle):
                launch_kernels()
        finally:
            is_whole = cuda_driver.attempt("cuStreamEndCapture", handle, ctypes.byref(captured))
        return Graph(index, captured) if is_whole else None
    except RuntimeError:  # a fault of the kernels' own shows again when they are launched
        return None
    finally:
        if captured:
            cuda_driver.attempt("cuGraphDestroy", captured)


def identity_of(stream: int) -> int:
    """A handle is no name: a later stream may get it, and one stands for each thread's own."""
    identity = ctypes.c_ulonglong()
    cuda_driver.call("cuStreamGetId", ctypes.c_void_p(stream), ctypes.byref(identity))
    return identity.value


def refuse_capture(stream: int) -> None:
    """The caller's graph would keep the addresses of memory that is handed out again."""
    status = ctypes.c_int()
    cuda_driver.attempt("cuStreamIsCapturing", ctypes.c_void_p(stream), ctypes.byref(status))
    if status.value:
        raise ValueError("a model cannot run on a stream that is capturing a CUDA graph")
