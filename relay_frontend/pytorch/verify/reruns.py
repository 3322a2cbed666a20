"""A captured graph run by PyTorch, as it is and with its values nudged as rounding might.

What a nudge moves, rounding may move too: that gives each value its scale, and shows near ties.
"""

import itertools
from collections.abc import Container, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.fx import Interpreter, Node

from relay_frontend.pytorch.capture.program import Capture
from relay_frontend.pytorch.internals import flat_inputs
from relay_frontend.pytorch.nodes import operator_name
from schedules.tuning.closeness import typical_magnitude

Values = dict[Node, Tensor]

NUDGE = 1e-5  # of a value: well above float32's rounding, and too small to change most choices
_PAIRS = 8
_LARGEST_COUNT = 2**23  # beyond it every float32 is a whole number
# Most operators round no worse than a nudge of their operands would move them. These do: Winograd,
# resampling and subtracting a mean at the scale of a value's neighbours, and the others as they
# add or subtract 1.
_ROUND_AS_NEIGHBOURS = ("conv", "upsample", "layer_norm", "group_norm", "instance_norm")
_ROUND_AS_ONE = ("gelu", ".elu", "selu", "celu", "softplus", "mish", "log_sigmoid", "log_softmax")


def plain_run(captured: Capture, inputs: Any, nodes: Container[Node]) -> Values:
    """The value of each of `nodes` that is a tensor, in the graph's order."""
    return _Run(captured, nodes).values(inputs)


def nudged_runs(captured: Capture, inputs: Any, nodes: Container[Node]) -> Iterator[Values]:
    """They come in pairs with opposite nudges, so that a near tie falls each way."""
    for seed, step in itertools.product(range(_PAIRS), (NUDGE, -NUDGE)):
        try:
            yield _NudgedRun(captured, nodes, seed, step).values(inputs)
        except (RuntimeError, IndexError):  # a nudge changed an index, or a size that is asserted
            continue


def widen(terms: Values, plain: Values, nudged: Values) -> None:
    """Raise each value's `terms` to what it was summed from: it moves by a nudge of those."""
    for node, value in plain.items():
        if value.is_floating_point() and value.shape == nudged[node].shape:
            moved = ((nudged[node] - value).abs() / NUDGE).nan_to_num(0)
            terms[node] = torch.maximum(terms.get(node, moved), moved)


class _Run(Interpreter):
    def __init__(self, captured: Capture, nodes: Container[Node]) -> None:
        super().__init__(captured.program.graph_module)
        self._program = captured.program
        self._nodes = nodes
        self._values: Values = {}

    def values(self, inputs: Any) -> Values:
        with torch.no_grad():
            self.run(*flat_inputs(self._program, *inputs))
        return self._values

    def run_node(self, node: Node) -> Any:
        value = self._value(node)
        if isinstance(value, Tensor) and node in self._nodes:
            self._values[node] = value.to("cpu", copy=True)  # a later node may overwrite it
        return value

    def _value(self, node: Node) -> Any:
        return super().run_node(node)


class _NudgedRun(_Run):
    def __init__(self, captured: Capture, nodes: Container[Node], seed: int, step: float) -> None:
        super().__init__(captured, nodes)
        self._random = torch.Generator().manual_seed(seed)
        self._step = step

    def _value(self, node: Node) -> Any:
        value = super()._value(node)
        if not isinstance(value, Tensor) or not value.is_floating_point():
            return value
        if self._is_a_view(value, node) or _are_counts(value):
            return value
        noise = torch.empty_like(value, device="cpu").uniform_(-1, 1, generator=self._random)
        scales = value.abs().nan_to_num_(0, 0, 0).clamp_(min=_least_scale(node, value))
        return noise.to(value.device).mul_(scales).mul_(self._step).add_(value)

    def _is_a_view(self, value: Tensor, node: Node) -> bool:
        """It rounds nothing, and later nodes may rely on its strides."""
        if operator_name(node.target).endswith("_"):  # it wrote over its operand
            return False
        operands = (self.env[source] for source in node.all_input_nodes)
        memory = value.untyped_storage().data_ptr()
        tensors = (operand for operand in operands if isinstance(operand, Tensor))
        return any(tensor.untyped_storage().data_ptr() == memory for tensor in tensors)


def _are_counts(value: Tensor) -> bool:
    """Masks and indices are exact. A nudge of `mask` would swamp `x + (1 - mask) * -1e9`."""
    return torch.equal(value, value.round()) and bool((value.abs() < _LARGEST_COUNT).all())


def _least_scale(node: Node, value: Tensor) -> float:
    name = operator_name(node.target) if node.op == "call_function" else ""
    if any(word in name for word in _ROUND_AS_NEIGHBOURS):
        return typical_magnitude(value.numpy(force=True))
    if any(word in name for word in _ROUND_AS_ONE):
        return min(1.0, float(value.abs().nan_to_num_(0, 0, 0).max()))
    return 0.0
