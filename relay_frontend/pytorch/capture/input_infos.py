"""Relay's `input_infos`, as examples to capture a model with."""

from typing import Any

import numpy as np
import torch

from relay_frontend.pytorch.capture.torchscript import Script
from relay_frontend.pytorch.dtypes import torch_dtype

_ALIASES = dict(float="float32", double="float64", half="float16", int="int32", long="int64")


def examples_for(input_infos: Any, model: Any, default_dtype: str) -> dict[str, Any]:
    """Zeros for each argument, by its name."""
    if not isinstance(input_infos, list | tuple) or not all(map(_is_named, input_infos)):
        raise TypeError(
            f"input_infos must be a list such as [('x', (1, 3, 224, 224))], not {input_infos!r}"
        )
    names = [name for name, _ in input_infos]
    if len(set(names)) < len(names):
        raise ValueError(f"input_infos names an input twice: {names}")
    default = _dtype(default_dtype, "default_dtype")
    traced = dict(zip(names, _traced_dtypes(model)))
    return {name: _example(name, info, traced.get(name) or default) for name, info in input_infos}


def _traced_dtypes(model: Any) -> list[torch.dtype | None]:
    """A trace knows them until it is saved."""
    if not isinstance(model, Script):
        return []
    types = [value.type() for value in model.graph.inputs()]
    types = types[isinstance(model, torch.jit.ScriptModule) :]
    return [kind.dtype() if isinstance(kind, torch.TensorType) else None for kind in types]


def _is_named(entry: Any) -> bool:
    return isinstance(entry, tuple | list) and len(entry) == 2 and isinstance(entry[0], str)


def _dtype(dtype: Any, owner: str) -> torch.dtype:
    name = str(dtype).removeprefix("torch.")
    return torch_dtype(_ALIASES.get(name, name), owner)


def _example(name: str, info: Any, dtype: torch.dtype) -> Any:
    """Zeros in the shape, or the nest of shapes, that `info` gives."""
    if not isinstance(info, tuple | list):
        raise TypeError(f"input {name!r} needs a shape of whole numbers, but has {info!r}")
    shape = info
    if len(info) == 2 and isinstance(info[1], str | torch.dtype | np.dtype):
        shape, dtype = info[0], _dtype(info[1], f"input {name!r}")
    if not isinstance(shape, tuple | list):
        raise TypeError(f"input {name!r} needs a shape of whole numbers, but has {info!r}")
    if not all(isinstance(size, int | np.integer) for size in shape):
        parts = (_example(name, part, dtype) for part in info)
        return (list if isinstance(info, list) else tuple)(parts)
    if any(size < 0 for size in shape):
        raise ValueError(f"input {name!r} has a negative size in {tuple(shape)}")
    return torch.zeros(tuple(shape), dtype=dtype)
