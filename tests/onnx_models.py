"""Small ONNX models for tests, and ONNX Runtime's answers."""

import io
import os
import warnings

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime
import torch

import relay_frontend as relay
from relay_frontend.runtime.model import runner_of
from tests.helpers import assert_close


def parsed(text, opset=17, **weights):
    header = f'<ir_version: 10, opset_import: ["": {opset}, "mine": 1]>'
    model = onnx.parser.parse_model(f"{header}\n{text}")
    for name, array in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), name))
    return model


def exported(module, *args, dynamic_axes=None, opset=14):
    """By PyTorch's older exporter, which is quick, and breaks the most operators up."""
    file = io.BytesIO()
    names = [f"x{i}" for i in range(len(args))]
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            module.eval(),
            args,
            file,
            dynamo=False,
            opset_version=opset,
            input_names=names,
            dynamic_axes=dynamic_axes,
        )
    return onnx.load_from_string(file.getvalue())


def by_onnx_runtime(model, *arrays):
    settings = onnxruntime.SessionOptions()
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    settings.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), settings)
    return session.run(None, {x.name: array for x, array in zip(session.get_inputs(), arrays)})


def assert_matches_onnx_runtime(model, *calls, **options):
    """Compile it once, and compare it on each tuple of arrays."""
    compiled = relay.compile(model, **options)
    for arrays in calls:
        assert_close(runner_of(compiled).run(arrays), by_onnx_runtime(model, *arrays))
    return compiled


def noise(*shape):
    return torch.randn(shape).numpy()
