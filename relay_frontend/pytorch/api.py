"""From a PyTorch model to a Relax module."""

import dataclasses
import logging
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from torch.export import ExportedProgram

from relay_frontend.accuracy.samples import Call
from relay_frontend.pytorch.capture.input_infos import examples_for
from relay_frontend.pytorch.capture.program import Capture, capture, examples
from relay_frontend.pytorch.capture.torchscript import Script, replay, traced_if_quantized
from relay_frontend.pytorch.dtypes import dtype_name
from relay_frontend.pytorch.importer.graph_converter import CustomConverters
from relay_frontend.pytorch.importer.to_relax import Imported, import_program
from relay_frontend.pytorch.internals import tree_leaves
from relay_frontend.runtime.signature import Signature

_log = logging.getLogger("topi_ext")


def from_pytorch(
    script_module: Any,
    input_infos: Sequence[tuple[str, Any]] | None = None,
    custom_convert_map: CustomConverters | None = None,
    default_dtype: str = "float32",
    use_parser_friendly_name: bool = False,
    keep_quantized_weight: bool = False,
    export_renamed_c_graph_path: str | PathLike[str] | None = None,
    preserve_pytorch_scopes: bool = False,
) -> Imported:
    """A module, a function, TorchScript or an `ExportedProgram` as Relax, and its weights by name.

    `input_infos` has a `(name, shape)` or `(name, (shape, dtype))` for each argument, and a list
    or tuple of those shapes where the argument is one. An `ExportedProgram` needs none. An input
    with no dtype has the one that it was traced with, or else `default_dtype`.

    `use_parser_friendly_name` spells the weights' names with "_" for ".". Quantised weights come as
    floats, or with `keep_quantized_weight` as integers; the model is the same. The imported graph
    is written to `export_renamed_c_graph_path`. Layers keep PyTorch's names whatever
    `preserve_pytorch_scopes` says.
    """
    args = None
    if input_infos is None and isinstance(script_module, ExportedProgram):
        captured = capture(script_module)
    else:
        named = examples_for(input_infos, script_module, default_dtype)
        args = tuple(named.values())
        model = traced_if_quantized(script_module, args, {})
        if isinstance(model, Script):
            model = replay(model, float_weights=not keep_quantized_weight)
        captured = dataclasses.replace(capture(model, args), parameters=list(named))
    if export_renamed_c_graph_path is not None:
        source = script_module if isinstance(script_module, Script) else captured.program
        graph = getattr(source, "inlined_graph", source.graph)
        Path(export_renamed_c_graph_path).write_text(f"{graph}\n")
    return _import(captured, custom_convert_map, args, "_" if use_parser_friendly_name else ".")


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
    captured: Capture,
    custom_convert_map: CustomConverters | None,
    given: Any = None,
    dot: str = ".",
) -> Imported:
    _log.debug("converting operators", extra={"progress": ("convert", 0, 1)})
    mod, params = import_program(captured, custom_convert_map, dot=dot)
    _log.debug("converted operators", extra={"progress": ("convert", 1, 1)})
    if given and captured.declared is None:  # the program was exported from other examples
        tensors = [leaf for leaf in tree_leaves(given) if isinstance(leaf, torch.Tensor)]
        Signature.from_json(str(mod["main"].attrs["signature"])).check(
            [(tensor.shape, dtype_name(tensor.dtype, "an example")) for tensor in tensors]
        )
    return mod, params
