"""The memory that a model keeps from call to call, for the values between its kernels."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tvm_ffi

from relay_frontend.runtime import arrays


def allocate(size: Sequence[int]) -> Any:
    """A vector of at least `size[0]` bytes. NumPy asks for huge pages, which fault far less."""
    return tvm_ffi.from_dlpack(arrays.empty((max(size[0], 1),), np.uint8))


class Slots:
    """Each grows to the most that a call has needed of it."""

    def __init__(
        self, allocate: Callable[[Sequence[int]], Any] = allocate, may_grow: bool = True
    ) -> None:
        self._allocate = allocate
        self._may_grow = may_grow
        self._sizes: list[int] = []
        self._memory: Any = tvm_ffi.Array([])

    def reserve(self, sizes: Sequence[int]) -> Any:
        """A vector of at least that many bytes for each slot. The library calls this."""
        if len(sizes) != len(self._sizes) or any(map(int.__gt__, sizes, self._sizes)):
            before = zip(self._sizes, self._memory) if self._sizes else [(-1, None)] * len(sizes)
            slots = [old if old[0] >= size else self._new(size) for old, size in zip(before, sizes)]
            self._sizes = [size for size, _ in slots]
            self._memory = tvm_ffi.Array([memory for _, memory in slots])
        return self._memory

    def _new(self, size: int) -> tuple[int, Any]:
        """With room to spare, so that it seldom moves."""
        roomy = size + size // 4 if self._may_grow else size
        return roomy, self._allocate([roomy])
