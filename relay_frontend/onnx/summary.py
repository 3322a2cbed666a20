"""The table of an ONNX model's nodes, from converting it without building any kernel."""

import math
from collections.abc import Sequence
from typing import Any

import onnx

from relay_frontend.errors import UnsupportedOperatorError
from relay_frontend.graph.size_text import size_text
from relay_frontend.layer_table import Row, Summary
from relay_frontend.onnx.graph_converter import Typed
from relay_frontend.onnx.nodes import layer_of, needed_nodes, operator_of
from relay_frontend.onnx.to_relax import Importer
from relay_frontend.onnx.values import Known, shape_of
from relay_frontend.runtime.signature import TensorInfo
from topi_ext.language.sizes import Shape

_FLOPS_PER_TERM = 2
# Each product's operator, with the place of its second factor.
_CONVOLUTIONS = {"Conv": 1, "ConvInteger": 1, "QLinearConv": 3, "ConvTranspose": 1}
_PRODUCTS = ("MatMul", "MatMulInteger", "QLinearMatMul", "Gemm", "QGemm")


def summarize(model: onnx.ModelProto, inputs: Sequence[TensorInfo]) -> Summary:
    importer = Importer(model, inputs)
    missing: dict[str, list[str]] = {}
    obstacle = None
    try:
        importer.imported()
    except UnsupportedOperatorError as error:
        missing, obstacle = error.operators, str(error)
    except ValueError as error:
        obstacle = " ".join(str(error).split())
    found = importer.converter.values.items()
    values = {
        n: x.value for n, x in found if isinstance(x, Typed) and not isinstance(x.value, list)
    }
    shapes = {name: shape_of(value) for name, value in values.items()}
    counts = {
        x.name: math.prod(x.dims) for x in model.graph.initializer if x.name in importer.weights
    }
    outputs = [output.name for output in model.graph.output]
    rows = [
        Row(
            layer_of(node),
            operator_of(node),
            _text(node.output, shapes),
            sum(counts.get(name, 0) for name in node.input),
            _flops(node, shapes),
        )
        for node in needed_nodes(model.graph.node, outputs)
        if node.op_type != "Identity"
        and not all(isinstance(values.get(name), Known) for name in node.output)
    ]
    each = [row.flops for row in rows if row.flops is not None]
    flops = sum(each) if len(each) == len(rows) else None
    total = Row("", "", _text(outputs, shapes), sum(counts.values()), flops)
    return Summary(", ".join(map(str, inputs)), rows, total, missing, obstacle)


def _text(names: Sequence[str], shapes: dict[str, Any]) -> str:
    def one(shape: Shape | None) -> str:
        sizes = [size_text(size) or "?" for size in shape or ()]
        return "?" if shape is None else f"({', '.join(sizes)}{',' * (len(sizes) == 1)})"

    return ", ".join(one(shapes.get(name)) for name in names if name)


def _flops(node: onnx.NodeProto, shapes: dict[str, Any]) -> int | None:
    """Of convolutions and matrix products, as PyTorch counts them. None if a size is dynamic."""
    if node.op_type not in (*_CONVOLUTIONS, *_PRODUCTS):
        return 0
    if node.output[0] not in shapes:
        return None
    data, result = shapes[node.input[0]], shapes[node.output[0]]
    if node.op_type in _CONVOLUTIONS:
        weight = shapes[node.input[_CONVOLUTIONS[node.op_type]]]
        sizes = [*(data if node.op_type == "ConvTranspose" else result), *weight[1:]]
    else:
        is_turned = any(each.name == "transA" and each.i for each in node.attribute)
        sizes = [*result, data[0 if is_turned else -1]]
    return _FLOPS_PER_TERM * math.prod(sizes) if all(isinstance(n, int) for n in sizes) else None
