"""Arrays as kernels need them: contiguous, in native byte order, and aligned."""

import math
import sys
from typing import Any

import numpy as np
import numpy.typing as npt
import tvm_ffi

ALIGNMENT = 64
DTYPES = ("bool", "uint8", "int8", "int16", "int32", "int64", "float32", "float64")


def is_torch(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def device_of(tensor: Any) -> str:
    """Where a NumPy array, a torch tensor or any DLPack array lies: "cpu" or, say, "cuda:0"."""
    if isinstance(tensor, np.ndarray | np.generic):
        return "cpu"
    if is_torch(tensor):
        return str(tensor.device)
    return str(tvm_ffi.device(*map(int, tensor.__dlpack_device__()))).replace("cpu:0", "cpu")


def to_numpy(tensor: Any) -> np.ndarray:
    """A tensor of any library as a NumPy array."""
    if is_torch(tensor):
        return tensor.numpy(force=True)
    if hasattr(tensor, "numpy"):
        return tensor.numpy()
    is_foreign = hasattr(tensor, "__dlpack__") and not isinstance(tensor, np.ndarray)
    return np.from_dlpack(tensor) if is_foreign else np.asarray(tensor)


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
