import numpy as np
import pytest
from onnx import TensorProto, helper
from onnx.reference import ReferenceEvaluator

import relay_frontend as relay


@pytest.mark.parametrize("attributes", [{"sorted": 0}, {"axis": -2}, {"axis": 0, "sorted": 0}])
def test_unique_of_any_number_of_rows(attributes):
    names = ["values", "first", "inverse", "counts"]
    graph = helper.make_graph(
        [helper.make_node("Unique", ["x"], names, **attributes)],
        "unique",
        [helper.make_tensor_value_info("x", TensorProto.INT64, ["rows", 2])],
        [helper.make_tensor_value_info(name, TensorProto.INT64, None) for name in names],
    )
    file = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])
    model = relay.compile(file)
    for rows in (1, 200):
        x = np.random.default_rng(rows).integers(-3, 3, (rows, 2))
        for ours, theirs in zip(model(x), ReferenceEvaluator(file).run(None, {"x": x})):
            np.testing.assert_array_equal(ours, theirs, strict=True)
