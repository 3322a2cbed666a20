"""What exporters write around shapes, and files that are not valid or not meant well."""

import numpy as np
import pytest

import relay_frontend as relay
from tests.onnx_models import assert_matches_onnx_runtime, noise, parsed

NUMBERS = {f"i{n}".replace("-", "_"): np.int64([n]) for n in range(-1, 4)}


def graph(inputs, nodes, outputs="y", functions="", **weights):
    """Its nodes may read `i0` to `i3`, and `i_1`, which is -1."""
    listed = ", ".join(f"float {name}" for name in outputs.split())
    model = parsed(
        f"g ({inputs}) => ({listed}) {{ {nodes} }} {functions}", 18, **NUMBERS, **weights
    )
    for output in model.graph.output:
        output.ClearField("type")
    return model


def test_an_index_past_an_axis_of_size_one():
    with pytest.raises(ValueError, match="do not lie in axis 0"):
        relay.compile(graph("float[1, 3] x", "y = Gather (x, i3)"))


def test_an_empty_list_of_axes_squeezes_a_constant_too():
    nodes = "a = Squeeze (row, none) y = Add (x, a)"
    model = graph("float[2] x", nodes, row=noise(1, 2), none=np.int64([]))
    assert_matches_onnx_runtime(model, (noise(2),))
