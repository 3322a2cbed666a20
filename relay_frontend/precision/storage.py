"""How values lie in memory between narrow layers, and the nodes that round and widen them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from relay_frontend.graph.ir import Graph, KernelCall, Node, Value
from relay_frontend.op import narrow
from relay_frontend.op.elementwise import elementwise
from relay_frontend.op.movement import concat
from relay_frontend.precision.quantiser import Quantisation


@dataclass(frozen=True, eq=False)
class Storage:
    dtype: str
    quantisation: Quantisation | None = None  # for an integer type

    @property
    def zero_point(self) -> int:
        return self.quantisation.zero_point if self.quantisation else 0

    def of_channels(self, start: int, end: int) -> "Storage":
        if self.quantisation is None:
            return self
        part = replace(self.quantisation, steps=self.quantisation.steps[start:end])
        return replace(self, quantisation=part)


def constant(graph: Graph, array: np.ndarray) -> Value:
    value = Value(list(array.shape), array.dtype.name, is_constant=True)
    graph.weights[value] = np.ascontiguousarray(array)
    return value


def rounded(
    graph: Graph, value: Value, storage: Storage, layer: str, sole_makers: Mapping[Value, Node]
) -> Value:
    """`value` in that storage. `sole_makers` has the nodes whose inputs nothing else reads.

    Rounding goes before a maximum or a join, into the epilogues of the kernels that feed it.
    """
    maker = sole_makers.get(value)
    if maker is not None and _clamps_in_vain(maker, storage):
        return rounded(graph, maker.inputs[0], storage, layer, sole_makers)
    if maker is not None and (parts := _storage_of_parts(maker, storage)):
        inputs = [
            rounded(graph, part, own, layer, sole_makers) for part, own in zip(maker.inputs, parts)
        ]
        return graph.add(maker.operator, inputs, maker.options, maker.layer)[0]
    if storage.quantisation is None:
        return graph.emit(elementwise, value, function="cast", dtype=storage.dtype, layer=layer)
    inverse = constant(graph, 1 / storage.quantisation.steps)
    return graph.emit(
        narrow.to_steps, value, inverse, storage.zero_point, storage.dtype, layer=layer
    )


def widened(graph: Graph, stored: Value, storage: Storage, layer: str) -> Value:
    steps = storage.quantisation and constant(graph, storage.quantisation.steps)
    return graph.emit(narrow.widen, stored, steps, storage.zero_point, layer=layer)


def _clamps_in_vain(maker: Node, storage: Storage) -> bool:
    """Whether it is a ReLU or a clamp whose bounds lie beyond the integers' own."""
    if maker.operator is not elementwise or storage.quantisation is None:
        return False
    function, numbers = maker.options["function"], maker.options["operands"]
    if function == "relu":
        numbers = (None, 0, math.inf)
    elif function != "clamp" or not numbers or numbers[0] is not None:
        return False
    if maker.inputs[0].dtype != "float32" or not all(
        isinstance(n, int | float) for n in numbers[1:]
    ):
        return False
    limits = np.iinfo(storage.dtype)
    low, high = (np.rint(n / storage.quantisation.steps) + storage.zero_point for n in numbers[1:])
    return bool((low <= limits.min).all() and (high >= limits.max).all())


def _storage_of_parts(maker: Node | KernelCall, storage: Storage) -> Sequence[Storage]:
    """For each of its inputs, if rounding those gives the same as rounding its result."""
    assert isinstance(maker, Node)
    if maker.operator.name == "max_pool" and maker.options.get("result") == 0:
        return [storage] if maker.options["layout"] == "NHWC" else []
    if maker.operator is not concat:
        return []
    if maker.options["axis"] != len(maker.outputs[0].shape) - 1:
        return [storage] * len(maker.inputs)
    ends = np.cumsum([part.shape[-1] for part in maker.inputs]).tolist()
    return [storage.of_channels(start, end) for start, end in zip([0, *ends], ends)]
