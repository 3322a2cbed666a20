"""Tensors that are made up."""

import math
from typing import Any

from relay_frontend.expr.operands import Call
from relay_frontend.expr.tree import reading
from relay_frontend.expr.values import const
from relay_frontend.importing import reshaping, tensors
from relay_frontend.importing.tensors import Tensor
from relay_frontend.op import movement
from topi_ext.language.dtypes import is_float_type


def zeros(shape: Any, dtype: str) -> Tensor:
    call = Call("zeros", dtype=dtype)
    return call.full(call.sizes("shape", shape), 0)


def ones(shape: Any, dtype: str) -> Tensor:
    call = Call("ones", dtype=dtype)
    return call.full(call.sizes("shape", shape), 1)


def zeros_like(data: Tensor) -> Tensor:
    return reading(Call("zeros_like", data).full(tensors.shape_of(data), 0), data)


def ones_like(data: Tensor) -> Tensor:
    return reading(Call("ones_like", data).full(tensors.shape_of(data), 1), data)


def full(fill_value: Tensor, shape: Any = (), dtype: str = "") -> Tensor:
    call = Call("full", fill_value, dtype=dtype)
    if tensors.rank_of(fill_value):
        raise call.error(f"fill_value must be a scalar, not {fill_value.ty}")
    return call.expand(call.cast(fill_value), call.sizes("shape", shape))


def full_like(data: Tensor, fill_value: Tensor) -> Tensor:
    dtype = Call("full_like", data).dtype
    return reading(full(fill_value, tensors.shape_of(data), dtype), data)


def arange(start: Any, stop: Any = None, step: Any = None, dtype: str = "float32") -> Tensor:
    call = Call("arange", dtype=dtype)
    start, stop = (0, start) if stop is None else (start, stop)
    first, end, stride = call.known("range", [start, stop, 1 if step is None else step])
    if not stride:
        raise call.error("the step cannot be 0")
    if not is_float_type(call.dtype) and (first % 1 or stride % 1):
        raise call.error(f"{call.dtype} cannot count from {first} by {stride}")
    length = max(math.ceil((end - first) / stride), 0)
    return call.emit(movement.arange(length, first, stride, call.dtype))


def shape_of(data: Tensor, dtype: str = "int32") -> Tensor:
    """A constant, unless a size is dynamic."""
    call = Call("shape_of", data, dtype=dtype)
    shape = tensors.shape_of(data)
    if all(isinstance(size, int) for size in shape):
        return reading(const(shape, call.dtype), data)
    sizes = [call.full((1,), size) for size in shape]
    return reading(call.emit(reshaping.concat(call, sizes, 0)), data)


def one_hot(
    indices: Tensor, on_value: Tensor, off_value: Tensor, depth: int, axis: int, dtype: str
) -> Tensor:
    call = Call("one_hot", indices, on_value, off_value, dtype=dtype)
    axis = call.axis(axis, tensors.rank_of(indices) + 1)
    spread = reshaping.unsqueeze(call, indices, axis)
    classes = call.emit(movement.arange(*call.counts("depth", depth, 1), 0, 1, "int64"))
    is_on = call.apply("eq", spread, call.along(classes, spread, axis), dtype="int64")
    return call.apply("where", is_on, on_value, off_value)
