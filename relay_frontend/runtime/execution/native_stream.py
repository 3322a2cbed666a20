"""One context of the C runtime, and the handing over of NumPy's arrays to it and back."""

import ctypes
import math
import sys
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from relay_frontend.runtime import arrays
from relay_frontend.runtime.execution.native_library import (
    ERROR_BYTES,
    ERRORS,
    Call,
    Loan,
    NativeLibrary,
    Tensor,
)
from relay_frontend.runtime.signature import MOST_AXES, TensorInfo

Check = Callable[[Sequence[Any]], Any]  # raises if the inputs do not fit the signature

# The main thread hands a call that may last longer to another, so that it can answer Ctrl-C.
_BRIEF_SECONDS = 0.1
_BUFFERS_KEPT = 2  # for an output of static size: a loop holds one while it makes the next
_STILL_RUNNING = -1
_free = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(("free", ctypes.CDLL(None)))
_first_byte: Any = ctypes.c_char.from_buffer


class Stream:
    """Hold `lock` to use it. Its owner frees `context`, before the stream and its weights go."""

    def __init__(
        self,
        library: NativeLibrary,
        weights: ctypes.Array[ctypes.c_void_p],
        threads: int,
        inputs: Sequence[TensorInfo],
        outputs: Sequence[TensorInfo],
    ) -> None:
        self.lock = threading.RLock()
        self.is_in_call = False
        self.threads = threads
        self._library = library
        self._error = ctypes.create_string_buffer(ERROR_BYTES)
        count = library.output_count
        given, made, loans = (Tensor * len(inputs))(), (Tensor * count)(), (Loan * count)()
        self._inputs = list(map(_Input, given, inputs))
        infos = [*outputs, *[None] * count]
        self._outputs = list(map(_Output, range(count), made, loans, infos))
        self._call = Call(None, given, len(inputs), made, count, self._error, loans)
        self._address = ctypes.c_void_p(ctypes.addressof(self._call))
        self._largest_brief = -1  # bytes of input
        self._interrupted: Any = None  # what a call that is still running uses
        self.context = library.context_new(weights, len(weights), threads, self._error)
        if not self.context:
            text = self._message()
            raise MemoryError(text) if "allocate" in text else ValueError(text)
        self._call.context = self.context

    def run(self, given: Sequence[np.ndarray], check: Check) -> list[np.ndarray]:
        if self._interrupted is not None:
            self.settle()
        size = 0
        held = []
        for entry, array in zip(self._inputs, given):
            if not entry.point_at(array):
                check(given)
                array = entry.point_at_usable(array)
            held.append(array)
            size += array.nbytes
        try:
            lent = [output.lend() for output in self._outputs]
        except MemoryError:
            check(given)
            raise
        start = time.perf_counter()
        if size > self._largest_brief and threading.current_thread() is threading.main_thread():
            status = self._run_aside((held, lent))
        else:
            status = self._library.run(self._address)
        if status:
            check(given)  # the same words, but with the names that the file gives its inputs
            raise ERRORS.get(status, RuntimeError)(self._message())
        if time.perf_counter() - start > _BRIEF_SECONDS:
            self._largest_brief = min(self._largest_brief, size - 1)
        elif size > self._largest_brief:
            self._largest_brief = size
        for position, output in enumerate(self._outputs):
            if lent[position] is None or not output.is_in_loan():
                lent[position] = output.taken(self._library, self.context)
        return lent  # type: ignore[return-value]

    def settle(self) -> int:
        """Wait for the call that was begun aside, and give its status."""
        while (status := self._library.wait(self.context)) == _STILL_RUNNING:
            pass
        self._interrupted = None
        return int(status)

    def kernel_seconds(self, given: Sequence[np.ndarray], check: Check) -> list[float]:
        self.settle()
        self._seconds = (ctypes.c_double * self._library.step_count)()  # kept, in case of Ctrl-C
        self._call.seconds = self._seconds
        try:
            self.run(given, check)
        finally:
            self._call.seconds = None
        return list(self._seconds)

    def size_of(self, symbol: str) -> int:
        """In the last call."""
        return int(self._library.size(self.context, symbol.encode()))

    def probe(self, symbol: str, *matrices: np.ndarray) -> None:
        self.settle()
        tensors = [Tensor(m.ctypes.data, None, 2, (ctypes.c_int64 * 2)(*m.shape)) for m in matrices]
        call = Call(
            self.context, (Tensor * len(tensors))(*tensors), len(tensors), error=self._error
        )
        kernel = self._library.address_of(f"__tvm_ffi_{symbol}")
        if status := self._library.probe(ctypes.byref(call), kernel):
            raise ERRORS.get(status, RuntimeError)(self._message())

    def _run_aside(self, used: Any) -> int:
        self._interrupted = used
        if self._library.begin(self._address):
            return self.settle()
        self._interrupted = None  # no thread could be had
        return int(self._library.run(self._address))

    def _message(self) -> str:
        return self._error.value.decode(errors="replace")


class _Input:
    __slots__ = ("_dtype", "_shape", "_sizes", "_tensor")

    def __init__(self, tensor: Tensor, info: TensorInfo) -> None:
        self._tensor = tensor
        self._dtype = arrays.numpy_type(info.dtype)
        self._shape: tuple[int, ...] | None = None
        self._sizes: Any = (ctypes.c_int64 * MOST_AXES)()
        tensor.shape = self._sizes
        tensor.dtype = info.dtype.encode()

    def point_at(self, array: np.ndarray) -> bool:
        """The quick way, which takes only an array that is contiguous, writable and not empty."""
        if array.dtype is not self._dtype:
            return False
        try:
            self._tensor.data = ctypes.addressof(_first_byte(array))
        except (TypeError, ValueError):
            return False
        if array.shape != self._shape:
            self._reshape(array.shape)
        return True

    def point_at_usable(self, array: np.ndarray) -> np.ndarray:
        """`array`, or a copy of it that kernels can read."""
        if not (array.flags.c_contiguous and array.dtype.isnative):
            array = arrays.for_kernels(array)
        self._tensor.data = array.ctypes.data
        self._reshape(array.shape)
        return array

    def _reshape(self, shape: tuple[int, ...]) -> None:
        self._shape = None  # in case of Ctrl-C
        self._sizes[: len(shape)] = shape
        self._tensor.rank = len(shape)
        self._shape = shape


class _Buffer:
    """The arrays over it, and their views, all hold `memory`."""

    __slots__ = ("address", "memory", "offset")

    def __init__(self, size: int) -> None:
        aligned = arrays.empty((size,), np.uint8)
        assert aligned.base is not None
        self.memory = aligned.base
        self.address = aligned.ctypes.data
        self.offset = self.address - self.memory.ctypes.data

    def holders(self) -> int:
        return sys.getrefcount(self.memory)


_UNHELD = _Buffer(1).holders()


class _Output:
    """One of static size is written into our memory. Any other we take from the runtime."""

    def __init__(self, index: int, tensor: Tensor, loan: Loan, info: TensorInfo | None) -> None:
        self._index = index
        self._tensor = tensor
        self._loan = loan
        self._buffers: list[_Buffer] = []
        self._address = 0
        self._shape: Any = None
        if info is not None and all(isinstance(size, int) for size in info.shape):
            self._shape, self._dtype = info.shape, arrays.numpy_type(info.dtype)
            self._bytes = loan.bytes = math.prod(self._shape) * self._dtype.itemsize

    def lend(self) -> np.ndarray | None:
        if self._shape is None:
            return None
        for buffer in self._buffers:
            if buffer.holders() == _UNHELD:
                break
        else:
            buffer = _Buffer(self._bytes)
            self._buffers = [buffer, *self._buffers][:_BUFFERS_KEPT]
        self._address = self._loan.data = buffer.address
        return np.ndarray(self._shape, self._dtype, buffer.memory, buffer.offset)

    def is_in_loan(self) -> bool:
        return bool(self._tensor.data == self._address)

    def taken(self, library: NativeLibrary, context: int) -> np.ndarray:
        tensor = self._tensor
        shape, dtype = tensor.shape[: tensor.rank], arrays.numpy_type(tensor.dtype.decode())
        size = math.prod(shape) * dtype.itemsize
        memory = _Taken(library.take_output(context, self._index), tensor.data, size)
        return np.ndarray(shape, dtype, np.asarray(memory))


class _Taken:
    """Memory from `malloc`, as NumPy can hold it."""

    def __init__(self, allocation: int, data: int, size: int) -> None:
        self._allocation = allocation
        self.__array_interface__ = dict(version=3, shape=(size,), typestr="|u1", data=(data, False))

    def __del__(self, free: Any = _free) -> None:
        free(self._allocation)
