"""From a PyTorch model to a Relax module."""

import dataclasses
import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.export import ExportedProgram

from relay_frontend.accuracy.samples import Call
from relay_frontend.pytorch.capture.program import Capture, capture, examples
from relay_frontend.pytorch.dtypes import dtype_name, torch_dtype
from relay_frontend.pytorch.importer.graph_converter import CustomConverters
from relay_frontend.pytorch.importer.to_relax import Imported, import_program
from relay_frontend.pytorch.internals import tree_leaves
from relay_frontend.runtime.signature import Signature

_log = logging.getLogger("topi_ext")


def from_pytorch(
    script_module: Any,
    input_infos: Sequence[tuple[str, Any]] | None = None,
    custom_convert_map: CustomConverters | None = None,
) -> Imported:
    """A module, a function, TorchScript or an `ExportedProgram` as Relax, and its weights by name.

    `input_infos` has a `(name, shape)` or `(name, (shape, dtype))` for each argument, and a list
    or tuple of those shapes where the argument is one. An `ExportedProgram` needs none.
    """
    if input_infos is None and isinstance(script_module, ExportedProgram):
        return _import(capture(script_module), custom_convert_map)
    if not isinstance(input_infos, list | tuple) or not all(map(_is_named, input_infos)):
        raise TypeError(
            f"input_infos must be a list such as [('x', (1, 3, 224, 224))], not {input_infos!r}"
        )
    names = [name for name, _ in input_infos]
    if len(set(names)) < len(names):
        raise ValueError(f"input_infos names an input twice: {names}")
    args = tuple(_example(name, info) for name, info in input_infos)
    captured = dataclasses.replace(capture(script_module, args), parameters=names)
    return _import(captured, custom_convert_map, args)


def example_of(
    module: Any, example_args: Sequence[Any] | None, example_kwargs: dict[str, Any] | None
) -> Call | None:
    """The one that is given, or else the one that an `ExportedProgram` keeps."""
    if example_args is not None or example_kwargs is not None:
        return example_args or (), example_kwargs or {}
    return module.example_inputs if isinstance(module, ExportedProgram) else None


def import_model(
    module: Any,
    example_args: Sequence[Any] | None = None,
    example_kwargs: dict[str, Any] | None = None,
    dynamic_shapes: Any = None,
    custom_convert_map: CustomConverters | None = None,
) -> Imported:
    """The half of `compile` that needs no build options."""
    captured = capture_with_progress(module, example_args, example_kwargs, dynamic_shapes)
    given = examples(example_args, example_kwargs) if example_args or example_kwargs else None
    return _import(captured, custom_convert_map, given)


def capture_with_progress(module: Any, *arguments: Any) -> Capture:
    _log.debug("capturing the model", extra={"progress": ("capture", 0, 1)})
    captured = capture(module, *arguments)
    _log.debug("captured the model", extra={"progress": ("capture", 1, 1)})
    return captured


def _import(
    captured: Capture, custom_convert_map: CustomConverters | None, given: Any = None
) -> Imported:
    _log.debug("converting operators", extra={"progress": ("convert", 0, 1)})
    mod, params = import_program(captured, custom_convert_map)
    _log.debug("converted operators", extra={"progress": ("convert", 1, 1)})
    if given and captured.declared is None:  # the program was exported from other examples
        tensors = [leaf for leaf in tree_leaves(given) if isinstance(leaf, torch.Tensor)]
        Signature.from_json(str(mod["main"].attrs["signature"])).check(
            [(tensor.shape, dtype_name(tensor.dtype, "an example")) for tensor in tensors]
        )
    return mod, params


def _is_named(entry: Any) -> bool:
    return isinstance(entry, tuple | list) and len(entry) == 2 and isinstance(entry[0], str)


def _example(name: str, info: Any) -> Any:
    """Zeros in the shape, or the nest of shapes, that `info` gives."""
    if not isinstance(info, tuple | list):
        raise TypeError(f"input {name!r} needs a shape of whole numbers, but has {info!r}")
    shape, dtype = info, "float32"
    if len(info) == 2 and isinstance(info[1], str | torch.dtype | np.dtype):
        shape, dtype = info[0], str(info[1]).removeprefix("torch.")
    if not isinstance(shape, tuple | list):
        raise TypeError(f"input {name!r} needs a shape of whole numbers, but has {info!r}")
    if not all(isinstance(size, int | np.integer) for size in shape):
        return (list if isinstance(info, list) else tuple)(_example(name, part) for part in info)
    if any(size < 0 for size in shape):
        raise ValueError(f"input {name!r} has a negative size in {tuple(shape)}")
    return torch.zeros(tuple(shape), dtype=torch_dtype(dtype, f"input {name!r}"))
