"""Layers whose data and weights the model itself has made integers."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from relay_frontend.graph.constant_values import Constants
from relay_frontend.graph.ir import Graph, Node, Value
from relay_frontend.op.elementwise import elementwise
from relay_frontend.op.movement import permute, reshape
from relay_frontend.op.narrow import dequantize
from relay_frontend.precision.ceilings import DEEPEST_INT8
from relay_frontend.precision.layers import Layer, layer_with, may_be_layer
from relay_frontend.precision.quantiser import has_small_pairs
from relay_frontend.precision.rewriting import multiplied, with_scale_and_bias
from schedules.patterns.arithmetic import Arithmetic

_BYTES = ("int8", "uint8")


@dataclass(frozen=True, eq=False)
class QuantisedLayer:
    """The layer's matrix holds integers, and its result is the totals times `scale`, plus bias."""

    layer: Layer
    scale: np.ndarray
    integers: Value
    zero_point: int
    views: list[Node]  # from the floats that the integers stand for to the layer's data

    @classmethod
    def of(
        cls, node: Node, makers: Mapping[Value, Node], constants: Constants
    ) -> "QuantisedLayer | None":
        """With one scale for the data, and for the weights one for each output."""
        if not may_be_layer(node):
            return None
        (data, views), (weight, moves) = (_behind_views(x, makers) for x in node.inputs[:2])
        if not (data and weight and data.operator is weight.operator is dequantize):
            return None
        operands = [*data.inputs[1:], *weight.inputs, *node.inputs[2:]]
        arrays = [constants.array(value) if value.is_constant else None for value in operands]
        known = [a for a in arrays if a is not None and a.size and np.isfinite(a).all()]
        if len(known) < len(arrays) or not {data.inputs[0].dtype, weight.inputs[0].dtype} <= set(
            _BYTES
        ):
            return None
        step, zero, stored, steps, offsets, *bias = known
        limits = np.iinfo(data.inputs[0].dtype)
        if not (step.size == zero.size == 1 and limits.min <= zero.item() <= limits.max):
            return None

        def moved(array: np.ndarray) -> np.ndarray:
            array = np.broadcast_to(array, weight.outputs[0].shape)
            for move in moves:
                array = (
                    array.transpose(move.options["axes"])
                    if move.operator is permute
                    else array.reshape(move.options["shape"])
                )
            return array

        matrix = moved(stored.astype("int16") - offsets)
        by_output = moved(steps).reshape(len(matrix), -1)
        if (by_output != by_output[:, :1]).any() or (matrix != matrix.astype("int8")).any():
            return None
        scale = (step.item() * by_output[:, 0]).astype("float32")
        layer = layer_with(node, matrix.astype("int8"), *bias)
        return cls(layer, scale, data.inputs[0], int(zero.item()), views)

    def is_exact_in(self, arithmetic: Arithmetic) -> bool:
        matrix = self.layer.matrix
        if arithmetic.kind not in ("int8", "int16") or arithmetic.winograd_tile:
            return False
        fits_pairs = not arithmetic.needs_small_pairs or has_small_pairs(matrix)
        return fits_pairs and matrix[..., 0].size <= DEEPEST_INT8

    def emit(self, graph: Graph, arithmetic: Arithmetic) -> Value:
        layer = self.layer
        data, zero_point = self._converted(graph, arithmetic.data_dtype)
        for view in self.views:
            (data,) = graph.add(view.operator, [data], view.options, view.layer)
        totals = multiplied(graph, layer, arithmetic, data, layer.matrix, zero_point)
        # In integers, since the totals may be far larger than what is left of them.
        sums = layer.matrix.sum(tuple(range(layer.matrix.ndim - 1)), dtype="int32")
        return with_scale_and_bias(graph, layer, totals, self.scale, layer.bias, zero_point * sums)

    def _converted(self, graph: Graph, dtype: str) -> tuple[Value, int]:
        """With its new zero point. Bytes move by 128, and wider integers lose their offset."""
        integers = self.integers
        if integers.dtype == dtype:
            return integers, self.zero_point
        shift = np.iinfo(dtype).min - np.iinfo(integers.dtype).min
        shift = shift if dtype in _BYTES else -self.zero_point
        name = self.layer.name
        options = dict(function="add", dtype="int16", operands=(None, shift))
        moved = graph.emit(elementwise, integers, **options, layer=name)
        data = graph.emit(elementwise, moved, function="cast", dtype=dtype, layer=name)
        return data, self.zero_point + shift


def _behind_views(value: Value, makers: Mapping[Value, Node]) -> tuple[Node | None, list[Node]]:
    """The node that makes its elements, and the views from there to it."""
    views: list[Node] = []
    maker = makers.get(value)
    while maker and maker.operator in (permute, reshape):
        views.insert(0, maker)
        maker = makers.get(maker.inputs[0])
    return maker, views
