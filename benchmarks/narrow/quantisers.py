"""Each peer's own quantiser, from a float32 ONNX file to a folder that its engine opens.

A quantiser's text is part of the key of what it makes, so each holds all of its own settings.
"""

import contextlib
import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from .. import cpu

Samples = list[list[np.ndarray]]  # each one's flat inputs


def in_scratch_folder(quantiser: Callable[..., None], *arguments: Any) -> None:
    """ONNX Runtime leaves files in the working folder when it cannot infer a shape."""
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        quantiser(*arguments)


def for_openvino(onnx_file: Path, samples: Samples, is_transformer: bool, folder: Path) -> None:
    os.environ["NNCF_CI"] = "1"  # no telemetry
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # so it cannot be imported
    import nncf
    import openvino

    with contextlib.redirect_stdout(sys.stderr):  # its progress bars
        model = nncf.quantize(
            openvino.Core().read_model(onnx_file).clone(),  # NNCF trips on an If's dead nodes
            nncf.Dataset(samples),
            subset_size=len(samples),
            model_type=nncf.ModelType.TRANSFORMER if is_transformer else None,
        )
    openvino.save_model(model, folder / "model.xml", compress_to_fp16=False)


def for_onnx_runtime(onnx_file: Path, samples: Samples, is_transformer: bool, folder: Path) -> None:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnx
    from onnxruntime import quantization

    prepared = folder / "prepared.onnx"
    try:
        quantization.quant_pre_process(onnx_file, prepared)
    except Exception:  # the type that it raises for shapes that it cannot infer
        quantization.quant_pre_process(onnx_file, prepared, skip_symbolic_shape=True)
    names = [info.name for info in onnx.load(prepared).graph.input]
    feeds = (dict(zip(names, sample)) for sample in samples)

    class Reader(quantization.CalibrationDataReader):
        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(feeds, None)

    quantization.quantize_static(
        prepared,
        folder / "model.onnx",
        Reader(),
        per_channel=True,
        reduce_range=not cpu.has_int8(),  # or `vpmaddubsw` saturates
        activation_type=quantization.QuantType.QUInt8,
        weight_type=quantization.QuantType.QInt8,
    )
    prepared.unlink()
