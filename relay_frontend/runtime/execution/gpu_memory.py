"""A GPU's memory, as TVM's tensors.

TVM's own pool hands a block to any stream while another's kernels still use it, and its tensors
change the current GPU of the thread that drops them.
"""

import ctypes
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tvm_ffi

from schedules.host import cuda_driver

Allocate = Callable[[Sequence[int]], Any]  # from a shape of one byte count to a vector of bytes

_LEAST_BLOCK = 512  # bytes, so that all small outputs can share blocks
_MOST_WASTE = 2  # a block serves sizes down to this share of its own
_DEVICE_OFFSET = ctypes.sizeof(ctypes.c_void_p)  # in a DLTensor, the device follows the address
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Block:
    """Freeing one waits for the GPU, so it may be dropped while kernels use it."""

    def __init__(self, index: int, size: int) -> None:
        self.index = index
        self.size = size
        with cuda_driver.current_gpu(index):
            self.address = cuda_driver.ask("cuMemAlloc_v2", ctypes.c_void_p, ctypes.c_size_t(size))
        release_with(self, index, "cuMemFree_v2", self.address)


class _Loan:
    """Lives as long as any tensor in the block. NumPy only carries it, and never reads it."""

    def __init__(self, block: _Block) -> None:
        self._block = block
        self.__array_interface__ = {
            "data": (block.address, False),
            "shape": (block.size,),
            "typestr": "|u1",
            "version": 3,
        }

    def tensor(self) -> Any:
        capsule = np.asarray(self).__dlpack__()
        device = _capsule_pointer(capsule, b"dltensor") + _DEVICE_OFFSET
        (ctypes.c_int32 * 2).from_address(device)[:] = [cuda_driver.CUDA, self._block.index]
        return tvm_ffi.from_dlpack(capsule)


def release_with(owner: object, index: int, function: str, handle: int) -> None:
    """Have the driver's `function` take `handle` back once `owner` is dropped."""
    weakref.finalize(owner, cuda_driver.release, index, function, handle).atexit = False


def allocate(index: int, size: Sequence[int]) -> Any:
    """A new vector of `size[0]` bytes on GPU `index`."""
    return _Loan(_Block(index, max(size[0], 1))).tensor()


class Pool:
    """For one stream, whose order makes it safe to reuse a block as soon as no tensor holds it."""

    def __init__(self, index: int, most_idle: int) -> None:
        self._index = index
        self._idle: deque[_Block] = deque(maxlen=most_idle)  # any thread may add to it

    def allocate(self, size: Sequence[int]) -> Any:
        """A vector of at least `size[0]` bytes."""
        block = self._block(max(size[0], _LEAST_BLOCK))
        loan = _Loan(block)
        weakref.finalize(loan, self._idle.append, block).atexit = False
        return loan.tensor()

    def _block(self, size: int) -> _Block:
        for _ in range(len(self._idle)):
            block = self._idle.popleft()
            if size <= block.size <= size * _MOST_WASTE:
                return block
            self._idle.append(block)
        try:
            return _Block(self._index, size)
        except MemoryError:
            self._idle.clear()
            return _Block(self._index, size)
