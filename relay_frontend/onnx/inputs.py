"""A model's inputs: as the file declares them, or with the sizes that the user gives."""

import keyword
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx

from relay_frontend.errors import UnsupportedOperatorError
from relay_frontend.importing.builder import Refused
from relay_frontend.onnx.values import dtype_named
from relay_frontend.runtime import arrays
from relay_frontend.runtime.signature import TensorInfo

Shapes = Mapping[str, Sequence[int | str | None]]  # by input; text names a size, and None is any

_ANY_SIZE = (
    "",
    "?",
    "-1",
    "none",
    "null",
    "unknown",
    "dynamic",
    "n/a",
)  # so these need not be equal
_FUNCTIONS = ("min", "max", "floor", "ceil", "trunc")  # of the runtime's expressions
_EXAMPLE_BATCH, _EXAMPLE_SIZE = 2, 64


def declared_inputs(model: onnx.ModelProto) -> list[onnx.ValueInfoProto]:
    """Old files list their weights as inputs too."""
    weights = {tensor.name for tensor in model.graph.initializer}
    return [info for info in model.graph.input if info.name not in weights]


def inputs_of(model: onnx.ModelProto, shapes: Shapes | None = None) -> list[TensorInfo]:
    declared, shapes = declared_inputs(model), shapes or {}
    names = [info.name for info in declared]
    if unknown := [name for name in shapes if name not in names]:
        raise ValueError(f"the model has no input {unknown[0]!r}: its inputs are {names}")
    if len(set(names)) < len(names) or not all(isinstance(name, str) for name in names):
        raise ValueError(f"the model's inputs must have distinct names, but they are {names}")
    own = {info.name: _shape_in_file(info) for info in declared}
    fixed = _sizes_given(own, shapes)
    symbols: dict[Any, str] = {}

    def size(place: int, axis: int, dim: Any) -> int | str:
        if isinstance(dim, int):
            return dim
        key = dim or (place, axis)
        if key not in symbols:
            symbols[key] = _identifier(dim or f"input{place}_axis{axis}", list(symbols.values()))
        return symbols[key]

    infos = []
    for place, info in enumerate(declared):
        dims = shapes.get(info.name, own[info.name])
        if dims is None:
            raise ValueError(f"the file gives no shape for the input {info.name!r}; give it one")
        if info.name not in shapes:
            dims = [fixed.get(dim, dim) if isinstance(dim, str) else dim for dim in dims]
        shape = tuple(size(place, axis, dim) for axis, dim in enumerate(dims))
        infos.append(TensorInfo(info.name, shape, _dtype(info)))
    return infos


def named_examples(
    model: onnx.ModelProto, args: Sequence[Any] | None, kwargs: Mapping[str, Any] | None
) -> dict[str, np.ndarray]:
    """One for each input, or none at all."""
    if args is None and kwargs is None:
        return {}
    if not isinstance(args, tuple | list | None):
        raise TypeError("example_args must be a tuple of the model's arguments, such as (x,)")
    declared = {info.name: info for info in declared_inputs(model)}
    args, kwargs = args or (), kwargs or {}
    given = dict(zip(declared, args)) | dict(kwargs)
    if len(args) + len(kwargs) != len(declared) or given.keys() != declared.keys():
        raise TypeError(
            f"the model takes {list(declared)}, but got {len(args)} examples by position"
            + f" and {list(kwargs)} by name" * bool(kwargs)
        )
    examples = {name: arrays.to_numpy(given[name]) for name in declared}
    for name, array in examples.items():
        if array.dtype.name != (dtype := _dtype(declared[name])):
            raise TypeError(f"input {name!r} must have dtype {dtype}, got {array.dtype.name}")
    return examples


def shapes_of(examples: Mapping[str, np.ndarray], dynamic_shapes: Any) -> Shapes:
    """The examples', but for the axes that `dynamic_shapes` names, as for `torch.export`."""
    if dynamic_shapes is None:
        return {name: array.shape for name, array in examples.items()}
    is_listed = isinstance(dynamic_shapes, tuple | list) and len(dynamic_shapes) == len(examples)
    by_name = dict(zip(examples, dynamic_shapes)) if is_listed else dynamic_shapes
    if not examples or not isinstance(by_name, dict) or not by_name.keys() <= examples.keys():
        raise ValueError(
            "dynamic_shapes needs example_args, and an entry for each of them; "
            "with neither, the file says which sizes are dynamic"
        )
    shapes: dict[str, list[Any]] = {name: list(x.shape) for name, x in examples.items()}
    for name, dims in by_name.items():
        rank = len(shapes[name])
        by_axis = dict(enumerate(dims or ())) if isinstance(dims, tuple | list | None) else dims
        if not isinstance(by_axis, dict) or not all(a in range(-rank, rank) for a in by_axis):
            raise ValueError(
                f"dynamic_shapes must give some of the {rank} axes of {name!r}, not {dims!r}"
            )
        for axis, dim in by_axis.items():
            if not isinstance(dim, int | None) and "STATIC" not in repr(dim):
                shapes[name][axis] = dim if isinstance(dim, str) else getattr(dim, "__name__", None)
    return shapes


def made_up(infos: Sequence[TensorInfo]) -> dict[str, np.ndarray]:
    """Numbers from 0 to 1 are also valid as indices, masks and boxes."""
    random = np.random.default_rng(0)
    sizes: dict[str, int] = {}
    examples = {}
    for info in infos:
        shape = [
            sizes.setdefault(n, _EXAMPLE_SIZE if axis else _EXAMPLE_BATCH)
            if isinstance(n, str)
            else n
            for axis, n in enumerate(info.shape)
        ]
        values = random.random(shape) if "float" in info.dtype else random.integers(0, 2, shape)
        examples[info.name] = np.asarray(values).astype(arrays.numpy_type(info.dtype))
    return examples


def _shape_in_file(info: onnx.ValueInfoProto) -> list[int | str | None] | None:
    def size(dim: Any) -> int | str | None:
        if dim.HasField("dim_value"):
            return dim.dim_value if dim.dim_value >= 0 else None
        return None if str(dim.dim_param).lower() in _ANY_SIZE else str(dim.dim_param)

    _dtype(info)
    kind = info.type.tensor_type
    return list(map(size, kind.shape.dim)) if kind.HasField("shape") else None


def _sizes_given(own: Mapping[str, Any], shapes: Shapes) -> dict[str, Any]:
    """What the file's named sizes have become, for the inputs that `shapes` leaves out."""
    fixed = {}
    for name, shape in shapes.items():
        dims = own[name] or shape
        if len(dims) != len(shape) or any(isinstance(n, int) and n < 0 for n in shape):
            raise ValueError(f"input {name!r} is {tuple(dims)} in the file, not {tuple(shape)}")
        for dim, size in zip(dims, shape):
            # An exporter writes such a size into the graph's constants too.
            if isinstance(dim, int) and size != dim:
                raise ValueError(f"input {name!r} is {tuple(dims)} in the file, not {tuple(shape)}")
            if isinstance(dim, str) and size is not None:
                fixed[dim] = size
    return fixed


def _dtype(info: onnx.ValueInfoProto) -> str:
    try:
        if not info.type.HasField("tensor_type"):
            raise Refused(f"of {info.type.WhichOneof('value') or 'no type'}")
        return dtype_named(info.type.tensor_type.elem_type)
    except Refused as refusal:
        raise UnsupportedOperatorError({f"an input {refusal}": [info.name]}) from None


def _identifier(text: str, taken: Sequence[str]) -> str:
    """A size's name is written into expressions."""
    name = re.sub(r"\W+|^(?=\d)", "_", text, flags=re.ASCII)
    while name in (*taken, *_FUNCTIONS) or keyword.iskeyword(name):
        name += "_"
    return name
