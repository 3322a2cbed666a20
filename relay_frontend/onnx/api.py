"""From an ONNX model to a Relax module, under Relay's name."""

import operator
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from relay_frontend.onnx import inputs
from relay_frontend.onnx.reading import ModelLike, opsets_of, read_model
from relay_frontend.onnx.to_relax import Imported, Importer

_HARMLESS_SETTINGS = {"use_nt_batch_matmul"}  # it chose among Relay's own operators


def from_onnx(
    model: ModelLike,
    shape: Mapping[str, Sequence[int | str | None]] | None = None,
    dtype: str | Mapping[str, str] = "float32",
    opset: int | None = None,
    freeze_params: bool = True,
    convert_config: Mapping[str, Any] | None = None,
    export_node_renamed_model_path: str | None = None,
) -> Imported:
    """An ONNX model or its path as Relax, and its weights by name.

    `shape` fixes inputs' sizes; text there names a dynamic size, and None or -1 is any. With
    `freeze_params` the module holds its weights, and none is returned.
    """
    loaded = read_model(model)
    if opset not in (None, own := opsets_of(loaded.opset_import).get("")):
        raise ValueError(f"opset is {opset}, but the model is written in opset {own}")
    if unknown := set(convert_config or ()) - _HARMLESS_SETTINGS:
        raise ValueError(f"convert_config has no setting {sorted(unknown)[0]!r}")
    if export_node_renamed_model_path is not None:
        raise ValueError("export_node_renamed_model_path is not offered: no node is renamed")
    if not isinstance(shape, Mapping | None):
        raise TypeError(f"shape must be a dict such as {{'x': (1, 3, 224, 224)}}, not {shape!r}")
    shapes = {name: list(map(_size, sizes)) for name, sizes in (shape or {}).items()}
    infos = inputs.inputs_of(loaded, shapes)
    for info in infos:  # as in Relay, one dtype for all is only a default, and the file has its own
        if isinstance(dtype, Mapping) and np.dtype(dtype.get(info.name, info.dtype)) != info.dtype:
            raise ValueError(f"input {info.name!r} is {info.dtype}, not {dtype[info.name]}")
    return Importer(loaded, infos).imported(freezes=freeze_params)


def _size(size: Any) -> int | str | None:
    if isinstance(size, str | None):
        return size
    if not hasattr(size, "__index__"):
        return getattr(size, "name", None)  # a variable of TVM's, or Relay's `Any()`
    return None if size == -1 else operator.index(size)
