"""`RNN`, `GRU` and `LSTM`, with what the standard's own tests leave out."""

import numpy as np
import onnx
import pytest
import torch
from torch import nn

import relay_frontend as relay
from tests.helpers import assert_close, kernels_of
from tests.onnx_models import assert_matches_onnx_runtime, by_onnx_runtime, exported, noise

STEPS, BATCH, FEATURES, UNITS = 4, 3, 2, 5
GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
BOTH = {"direction": "bidirectional"}
WITH_PARAMETERS = {
    "activations": ["HardSigmoid", "Affine", "Elu", "LeakyRelu", "ThresholdedRelu", "ScaledTanh"],
    "activation_alpha": [0.3, 0.6, 0.9, 0.2, 0.1, 1.5],
    "activation_beta": [0.4, 0.1, 0.7],
}


def layer(kind, units=UNITS, **attributes):
    """With every input and output. It takes the data and the lengths."""
    directions = 2 if attributes.get("direction") == "bidirectional" else 1
    rows = GATES[kind] * UNITS
    weights = {"W": (rows, FEATURES), "R": (rows, UNITS), "B": (2 * rows,), "H": (BATCH, UNITS)}
    weights |= {"C": (BATCH, UNITS), "P": (3 * UNITS,)} if kind == "LSTM" else {}
    inputs = ["X", *list(weights)[:3], "N", *list(weights)[3:]]
    outputs = ["Y", "Yh", "Yc"][: 2 + (kind == "LSTM")]
    info = onnx.helper.make_tensor_value_info
    graph = onnx.helper.make_graph(
        [onnx.helper.make_node(kind, inputs, outputs, hidden_size=units, **attributes)],
        "g",
        [
            info("X", onnx.TensorProto.FLOAT, [STEPS, BATCH, FEATURES]),
            info("N", onnx.TensorProto.INT32, [BATCH]),
        ],
        [info(name, onnx.TensorProto.FLOAT, None) for name in outputs],
        [onnx.numpy_helper.from_array(noise(directions, *s) / 2, n) for n, s in weights.items()],
    )
    opsets = [onnx.helper.make_opsetid("", 14)]
    return onnx.helper.make_model(graph, opset_imports=opsets, ir_version=10)


def call(*lengths):
    return noise(STEPS, BATCH, FEATURES), np.int32(lengths)


@pytest.mark.parametrize(
    ("kind", "attributes"),
    [
        ("LSTM", BOTH | {"clip": 0.4}),
        ("LSTM", {"direction": "reverse", "input_forget": 1}),
        ("GRU", BOTH | {"clip": 0.7}),
        ("GRU", {"linear_before_reset": 1, "activations": ["Sigmoid", "Softsign"]}),
        ("RNN", BOTH | {"activations": ["Relu", "Softplus"]}),
        ("LSTM", BOTH | WITH_PARAMETERS),
    ],
)
def test_matches_onnx_runtime(kind, attributes):
    assert_matches_onnx_runtime(
        layer(kind, **attributes), call(4, 4, 4), call(2, 4, 1), call(3, 0, 1)
    )


def test_a_bad_length_is_named():
    model = relay.compile(layer("RNN"))
    for length in (5, -1):
        with pytest.raises(ValueError, match=f"length {length}, .* from 0 to the input's 4 steps"):
            model(*call(1, length, 2))


def test_what_is_refused():
    for activation in ("Swish", "ScaledTanh"):
        with pytest.raises(relay.UnsupportedOperatorError, match=f"activation '{activation}'"):
            relay.compile(layer("RNN", activations=[activation]))
    with pytest.raises(relay.UnsupportedOperatorError, match="direction 'up'"):
        relay.compile(layer("GRU", direction="up"))
    with pytest.raises(ValueError, match=r"W must be \(1, 24, 2\), not \(1, 20, 2\)"):
        relay.compile(layer("LSTM", units=6))
    with pytest.raises(ValueError, match="needs 2 activations, not 1"):
        relay.compile(layer("GRU", activations=["Tanh"]))


def test_an_exported_layer_takes_any_length_and_batch():
    module = nn.LSTM(3, 4, 2, bidirectional=True, batch_first=True)
    file = exported(module, torch.randn(1, 5, 3), dynamic_axes={"x0": {0: "batch", 1: "steps"}})
    model = relay.compile(file)
    assert sum("recurrence" in kernel for kernel in kernels_of(model)) == 2
    for x in (noise(1, 1, 3), noise(3, 9, 3)):
        assert_close(list(model(x)), by_onnx_runtime(file, x))
