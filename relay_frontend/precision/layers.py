"""The layers that can be narrowed: convolutions and linear layers whose weights are known."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from relay_frontend.graph.constant_values import Constants
from relay_frontend.graph.ir import Graph, Node, Value
from relay_frontend.op.convolution import conv2d, convolution
from relay_frontend.op.matmul import attention, linear
from schedules.kernel.estimate import estimate
from schedules.patterns.arithmetic import LayerSizes
from topi_ext.language.sizes import per_axis
from topi_ext.nn.convolution import weight_axes

_WINDOW_OPTIONS = ("stride", "padding", "dilation")


@dataclass(frozen=True, eq=False)
class Layer:
    node: Node
    matrix: np.ndarray  # (*kernel, inputs of a group, outputs); a 1x1 convolution has no kernel
    bias: np.ndarray

    @property
    def name(self) -> str:
        return self.node.layer

    @property
    def data(self) -> Value:
        """With its channels last."""
        return self.node.inputs[0]

    @property
    def groups(self) -> int:
        return int(self.node.options.get("groups", 1))

    @property
    def window(self) -> dict[str, Any]:
        return {name: self.node.options[name] for name in _WINDOW_OPTIONS if self.matrix.ndim > 2}

    @property
    def is_depthwise(self) -> bool:
        return 1 < self.groups == self.matrix.shape[-1] and self.matrix.shape[-2] == 1

    @property
    def suits_winograd(self) -> bool:
        return self.matrix.shape[:-2] == (3, 3) and _is_dense(self.node, ("stride", "dilation"))

    def sizes(self, allows_winograd: bool) -> LayerSizes:
        *kernel, inputs, outputs = self.matrix.shape
        return LayerSizes(
            rows=tuple(estimate([size]) for size in self.node.outputs[0].shape[:-1]),
            taps=math.prod(kernel),
            inputs=inputs,
            outputs=outputs // self.groups,
            groups=self.groups,
            may_take_winograd=allows_winograd and self.suits_winograd,
        )

    def by_channel(self, values: np.ndarray) -> np.ndarray:
        """One number for each channel of the data, as (inputs, outputs) or (inputs, 1)."""
        columns = values.reshape(self.groups, -1).T
        return (
            columns.repeat(self.matrix.shape[-1] // self.groups, 1) if self.groups > 1 else columns
        )

    def gains(self) -> np.ndarray:
        """How much of each channel's energy reaches the outputs, if those all count alike."""
        inputs, outputs = self.matrix.shape[-2:]
        squares = np.square(self.matrix).reshape(-1, inputs, outputs).sum(0)
        shares = squares / np.maximum(squares.sum(0), np.finfo("float32").tiny)
        return shares.reshape(inputs, self.groups, -1).sum(2).T.reshape(-1)


def layers_of(graph: Graph) -> list[Layer]:
    """Of a graph whose layouts are chosen, in running order."""
    constants = Constants(graph.weights)
    constants.follow(graph)
    nodes = (node for node in graph.nodes if isinstance(node, Node) and may_be_layer(node))
    return [layer for node in nodes if (layer := _layer(node, constants))]


def attentions_of(graph: Graph) -> list[Node]:
    """Those that a GPU can narrow. They have no weights, but a precision as a layer has."""
    nodes = (node for node in graph.nodes if isinstance(node, Node) and node.operator is attention)
    return [x for x in nodes if x.outputs[0].dtype == "float32" and not x.outputs[0].is_constant]


def may_be_layer(node: Node) -> bool:
    if node.operator not in (conv2d, convolution, linear) or node.options.get("layout") == "NCHW":
        return False
    data, *weights = node.inputs
    has_channels = isinstance(data.shape[-1], int) and data.shape[-1] > 0
    is_run = not data.is_constant and all(weight.is_constant for weight in weights)
    return data.dtype == "float32" and has_channels and is_run


def _layer(node: Node, constants: Constants) -> Layer | None:
    arrays = [constants.array(value) for value in node.inputs[1:]]
    known = [a for a in arrays if a is not None and a.size and np.isfinite(a).all()]
    return layer_with(node, *known) if len(known) == len(arrays) else None


def layer_with(node: Node, weight: np.ndarray, bias: np.ndarray | None = None) -> Layer:
    matrix = weight.transpose(weight_axes(weight.ndim))
    is_pointwise = matrix.ndim > 2 and max(matrix.shape[:-2]) == 1 and _is_dense(node, ("stride",))
    if is_pointwise and not _is_padded(node):
        matrix = matrix.reshape(matrix.shape[-2:])
    return Layer(node, matrix, np.zeros(len(weight), "float32") if bias is None else bias)


def _is_dense(node: Node, names: tuple[str, ...]) -> bool:
    rank = len(node.inputs[0].shape) - 2
    return all(max(per_axis(node.options[name], rank, name, 1)) == 1 for name in names)


def _is_padded(node: Node) -> bool:
    padding = node.options["padding"]
    return not isinstance(padding, str) and bool(np.any(padding))
