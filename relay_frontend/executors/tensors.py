"""Tensors into and out of a model, as Relay's executors took and gave them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tvm

from relay_frontend.runtime import arrays, structure
from relay_frontend.runtime.model import Model, runner_of
from relay_frontend.runtime.signature import TensorInfo


def as_input(value: Any, info: TensorInfo) -> np.ndarray:
    """NumPy's floats round to the input's dtype, and its other numbers convert if they fit."""
    if isinstance(value, tvm.ir.GenericConst):
        value = value.value
    array = arrays.to_numpy(value)
    is_numpy = isinstance(value, np.ndarray | np.generic | int | float | list)
    if is_numpy and array.dtype.name != info.dtype and array.dtype.kind in "biuf":
        with np.errstate(all="ignore"):
            converted = array.astype(arrays.numpy_type(info.dtype))
        if "float" in info.dtype or np.array_equal(converted, array):
            array = converted
    info.check(array.shape, array.dtype.name)
    return array


def bound_inputs(model: Model, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[np.ndarray]:
    """One array for each of the model's inputs."""
    tensors = structure.bind(runner_of(model).artifact.signature.input_structure, args, kwargs)
    return list(map(as_input, tensors, model.inputs))


def result_of(model: Model, outputs: Sequence[np.ndarray]) -> Any:
    """A TVM tensor, or nested lists of them. A dict gives its values, as Relay had only tuples."""
    tensors = map(tvm.runtime.tensor, outputs)

    def nested(tree: structure.Tree) -> Any:
        if "items" in tree:
            return [nested(item) for item in tree["items"]]
        return next(tensors) if tree["kind"] == "tensor" else tree["value"]

    return nested(runner_of(model).artifact.signature.output_structure)
