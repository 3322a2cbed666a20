"""A kernel takes its tensors for separate memory. A caller's may overlap."""

import math
from collections.abc import Collection, Sequence
from typing import Any

import tvm
import tvm_ffi


def separated(args: Sequence[Any], outputs: Collection[int]) -> list[Any]:
    """`args`, with a copy of each input that shares memory with one at the places `outputs`."""
    tensors = {place: _as_tensor(a) for place, a in enumerate(args) if hasattr(a, "__dlpack__")}
    spans = {place: _addresses(tensor) for place, tensor in tensors.items()}
    result = list(args)
    for place, span in spans.items():
        for output in (other for other in outputs if other != place and other in spans):
            if max(span.start, spans[output].start) >= min(span.stop, spans[output].stop):
                continue
            if place in outputs:
                raise ValueError(f"arguments {place} and {output} are outputs, but share memory")
            result[place] = _copy(tensors[place])
            break
    return result


def _as_tensor(array: Any) -> tvm_ffi.Tensor:
    return array if isinstance(array, tvm_ffi.Tensor) else tvm_ffi.from_dlpack(array)


def _addresses(tensor: tvm_ffi.Tensor) -> range:
    """Empty for a tensor with gaps, which the kernel refuses."""
    size = math.prod(tensor.shape) * tensor.dtype.itemsize * tensor.is_contiguous()
    return range(tensor.data_ptr(), tensor.data_ptr() + size)


def _copy(tensor: tvm_ffi.Tensor) -> tvm_ffi.Tensor:
    """TVM copies on the default stream, which the caller's may not wait for."""
    device = tvm.device(tensor.device.dlpack_device_type(), tensor.device.index)
    device.sync(tvm_ffi.get_raw_stream(device))
    copy = tvm.runtime.empty(tensor.shape, tensor.dtype, device).copyfrom(tensor)
    device.sync()
    return copy
