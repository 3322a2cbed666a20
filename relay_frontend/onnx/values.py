"""What flows between a graph's nodes while it is converted."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import onnx

from relay_frontend.importing import tensors
from relay_frontend.importing.builder import Refused
from relay_frontend.importing.tensors import Tensor
from relay_frontend.runtime import arrays
from topi_ext.language.dtypes import arithmetic_type
from topi_ext.language.sizes import Size


@dataclass(frozen=True, eq=False)
class Known:
    """A tensor whose elements are known now: numbers, or formulas of sizes as Python objects."""

    array: np.ndarray
    dtype: str

    @classmethod
    def of(cls, array: Any) -> "Known":
        """Of numbers. As in the rest of the graph, float32 stands for a 16-bit float."""
        dtype = arithmetic_type(checked_dtype(np.asarray(array).dtype.name))
        return cls(np.asarray(array, dtype), dtype)

    @classmethod
    def listing(cls, items: Iterable[Any], dtype: str = "int64") -> "Known":
        return cls.holding(np.fromiter(items, object), dtype)

    @classmethod
    def holding(cls, array: np.ndarray, dtype: str) -> "Known":
        """`array` may hold objects that have turned out to be numbers."""
        is_numeric = array.dtype != object or all(isinstance(x, int | float) for x in array.flat)
        return cls(array.astype(dtype) if is_numeric else array, dtype)

    @property
    def is_numeric(self) -> bool:
        return self.array.dtype != object

    @property
    def items(self) -> list[Any]:
        return list(self.array.reshape(-1).tolist())


Value: TypeAlias = Known | Tensor  # or a list of them, for a sequence


def shape_of(value: Value) -> tuple[Size, ...]:
    return value.array.shape if isinstance(value, Known) else tensors.shape_of(value)


def dtype_of(value: Value) -> str:
    return value.dtype if isinstance(value, Known) else tensors.dtype_of(value)


def axis_in(rank: int, axis: int) -> int:
    if not -rank <= axis < rank:
        raise ValueError(f"axis {axis} is out of range for {rank} dimensions")
    return axis % rank


def dtype_named(number: int) -> str:
    """From one of `TensorProto`'s numbers."""
    if number not in onnx.helper.get_all_tensor_dtypes():
        raise Refused(f"with the unknown dtype {number}")
    name = onnx.helper.tensor_dtype_to_np_dtype(number).name
    return checked_dtype("string" if name == "object" else name)


def element_type(dtype: str) -> int:
    return int(onnx.helper.np_dtype_to_tensor_dtype(arrays.numpy_type(dtype)))


def checked_dtype(name: str) -> str:
    if name not in arrays.DTYPES:
        raise Refused(f"with dtype {name}")
    return name


def array_of(tensor: onnx.TensorProto) -> np.ndarray:
    dtype_named(tensor.data_type)
    try:
        array: np.ndarray = onnx.numpy_helper.to_array(tensor)
    except (ValueError, TypeError) as error:
        raise ValueError(f"the tensor {tensor.name!r} is damaged: {error}") from None
    if array.shape != tuple(tensor.dims):
        raise ValueError(f"the tensor {tensor.name!r} has the shape {tuple(tensor.dims)}")
    return array
