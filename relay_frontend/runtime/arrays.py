"""Arrays as kernels need them: contiguous, in native byte order, and aligned."""

from __future__ import annotations

import ctypes
import math
import sys
from typing import TYPE_CHECKING, Any

import numpy as np
import numpy.typing as npt

if TYPE_CHECKING:  # each function that needs it imports it, since a CPU's model needs none of TVM
    import tvm_ffi

ALIGNMENT = 64  # bytes: TVM's kernels count on it
DTYPES = (
    *("bool", "uint8", "int8", "int16", "int32", "int64"),
    *("bfloat16", "float16", "float32", "float64"),
)
_TORCH_DTYPES = frozenset(f"torch.{name}" for name in DTYPES)
_NUMPY_TYPES = np.ndarray, np.generic


def numpy_type(dtype: npt.DTypeLike) -> np.dtype:
    if isinstance(dtype, str) and dtype == "bfloat16":
        import ml_dtypes  # it takes longer than all else that a model needs to start

        return np.dtype(ml_dtypes.bfloat16)
    return np.dtype(dtype)


def _is_bfloat16(array: np.ndarray) -> bool:
    """Neither NumPy's DLPack nor torch knows that type, so it crosses over as integers."""
    return array.dtype.type.__name__ == "bfloat16"


def is_torch(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def is_plain_torch(value: Any) -> bool:
    """Whether it is a torch tensor on the CPU, of a dtype that a model may take."""
    return is_torch(value) and value.is_cpu and str(value.dtype) in _TORCH_DTYPES


def device_of(tensor: Any) -> str:
    """Where a NumPy array, a torch tensor or any DLPack array lies: "cpu" or, say, "cuda:0"."""
    if isinstance(tensor, _NUMPY_TYPES):
        return "cpu"
    if is_torch(tensor):
        return "cpu" if tensor.is_cpu else str(tensor.device)
    import tvm_ffi

    return str(tvm_ffi.device(*map(int, tensor.__dlpack_device__()))).replace("cpu:0", "cpu")


def to_numpy(tensor: Any) -> np.ndarray:
    """A tensor of any library as a NumPy array."""
    if isinstance(tensor, _NUMPY_TYPES):
        return np.asarray(tensor)
    if is_torch(tensor):
        torch = sys.modules["torch"]
        if tensor.dtype is torch.bfloat16:
            bits = tensor.detach().resolve_neg().view(torch.int16).numpy(force=True)
            return bits.view(numpy_type("bfloat16"))
        return tensor.numpy(force=True)
    if hasattr(tensor, "numpy"):
        return tensor.numpy()
    if (ffi := sys.modules.get("tvm_ffi")) and isinstance(tensor, ffi.Tensor):
        return from_tvm(tensor)
    return np.from_dlpack(tensor) if hasattr(tensor, "__dlpack__") else np.asarray(tensor)


def to_torch(array: Any) -> Any:
    """A NumPy array, or any DLPack array, as a torch tensor in the same memory."""
    torch = sys.modules["torch"]
    if not isinstance(array, np.ndarray):
        return torch.from_dlpack(array)
    if _is_bfloat16(array):
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def from_tvm(tensor: tvm_ffi.Tensor) -> np.ndarray:
    """A NumPy array in the same memory."""
    if tensor.dtype == "bfloat16":
        return np.from_dlpack(viewed(tensor, "int16")).view(numpy_type("bfloat16"))
    return np.from_dlpack(tensor)


def to_tvm(array: np.ndarray) -> tvm_ffi.Tensor:
    """A TVM tensor in the memory of a contiguous array."""
    import tvm_ffi

    if _is_bfloat16(array):
        return viewed(tvm_ffi.from_dlpack(array.view(np.int16)), "bfloat16")
    return tvm_ffi.from_dlpack(array)


def viewed(
    tensor: tvm_ffi.Tensor, dtype: str, shape: tuple[int, ...] | None = None
) -> tvm_ffi.Tensor:
    import tvm_ffi

    view = tvm_ffi.get_global_func("runtime.TVMTensorCreateView")
    sizes = tvm_ffi.Shape(tensor.shape if shape is None else shape)
    return view(tensor, sizes, tvm_ffi.dtype(dtype), 0)


def empty(shape: tuple[int, ...], dtype: npt.DTypeLike) -> np.ndarray:
    """An aligned array, not initialised."""
    dtype = numpy_type(dtype)
    width = dtype.itemsize
    count = math.prod(shape)
    try:
        spare = np.empty(count * width + ALIGNMENT, np.uint8)
    except MemoryError:  # NumPy's own subclass would come through TVM as a RuntimeError
        raise MemoryError(f"cannot allocate {count * width:,} bytes") from None
    # NumPy's own strides for an empty array are not the ones that TVM checks for.
    strides = None if count else [math.prod(shape[i + 1 :]) * width for i in range(len(shape))]
    return np.ndarray(shape, dtype, spare, -_address(spare) % ALIGNMENT, strides)


def for_kernels(array: np.ndarray, reads_unaligned: bool = False) -> np.ndarray:
    """`array` itself if a kernel can read it, else a copy that it can."""
    # Kernels never write to their inputs, but NumPy will not lend a read-only array.
    flags = array.flags
    usable = flags.c_contiguous and flags.writeable and array.dtype.isnative
    alignment = array.itemsize if reads_unaligned else ALIGNMENT
    if usable and array.size and _address(array) % alignment == 0:
        return array
    copy = empty(array.shape, array.dtype.newbyteorder("="))
    copy[...] = array
    return copy


def _address(array: np.ndarray) -> int:
    """Of a writable array that is not empty, in a quarter of the time of `array.ctypes.data`."""
    if _is_bfloat16(array):
        return array.ctypes.data
    return ctypes.addressof(ctypes.c_char.from_buffer(array.data))
