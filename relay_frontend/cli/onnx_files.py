"""An ONNX file as a command's model."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from relay_frontend.runtime.signature import TensorInfo

if TYPE_CHECKING:
    from relay_frontend.onnx.subject import OnnxSubject


def is_onnx(model: str | os.PathLike[str]) -> bool:
    return Path(model).suffix.lower() == ".onnx"


def weight_files(model: str | os.PathLike[str]) -> list[Path]:
    """No command may write over one."""
    if not is_onnx(model):
        return []
    from relay_frontend.onnx import reading

    return list(map(Path, reading.weight_files(model)))


def subject_in(
    path: str | os.PathLike[str], typed: Sequence[TensorInfo], dtypes: Mapping[str, str]
) -> "OnnxSubject":
    """`typed` may leave inputs out, and gives only their shapes: the file has their dtypes."""
    from relay_frontend.onnx.inputs import inputs_of
    from relay_frontend.onnx.reading import read_model
    from relay_frontend.onnx.subject import OnnxSubject

    model = read_model(path)
    inputs = inputs_of(model, {info.name: info.shape for info in typed})
    for info in inputs:
        if dtypes.get(info.name, info.dtype) != info.dtype:
            raise ValueError(f"input {info.name!r} is {info.dtype}, not {dtypes[info.name]}")
    return OnnxSubject(model, inputs)
