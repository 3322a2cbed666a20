"""Arrays as kernels need them: contiguous, in native byte order, and aligned."""

import math
import sys
from typing import Any

import numpy as np
import numpy.typing as npt

ALIGNMENT = 64
DTYPES = ("bool", "uint8", "int8", "int16", "int32", "int64", "float32", "float64")


def is_torch(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def to_numpy(tensor: Any) -> np.ndarray:
    """A NumPy array, a torch tensor or a TVM tensor, as the first."""
    if is_torch(tensor):
        return tensor.numpy(force=True)
    return tensor.numpy() if hasattr(tensor, "numpy") else np.asarray(tensor)


def empty(shape: tuple[int, ...], dtype: npt.DTypeLike) -> np.ndarray:
    """An aligned array, not initialised."""
    spare = np.empty(math.prod(shape) * np.dtype(dtype).itemsize + ALIGNMENT, np.uint8)
    # NumPy's own strides for an empty array are not the ones that TVM checks for.
    strides = [
        math.prod(shape[axis + 1 :]) * np.dtype(dtype).itemsize for axis in range(len(shape))
    ]
    return np.ndarray(shape, dtype, spare, -spare.ctypes.data % ALIGNMENT, strides)


def for_kernels(array: np.ndarray) -> np.ndarray:
    """`array` itself if a kernel can read it, else a copy that it can."""
    # Kernels never write to their inputs, but NumPy will not lend a read-only array.
    flags = array.flags
    usable = flags.c_contiguous and flags.writeable and array.dtype.isnative
    if usable and array.size and array.ctypes.data % ALIGNMENT == 0:
        return array
    copy = empty(array.shape, array.dtype.newbyteorder("="))
    copy[...] = array
    return copy
