"""How values lie in memory between narrow layers, and the node that widens them."""

from dataclasses import dataclass

import numpy as np

from relay_frontend.graph.ir import Graph, Value
from relay_frontend.op import narrow
from relay_frontend.precision.quantiser import Quantisation


@dataclass(frozen=True, eq=False)
class Storage:
    dtype: str  # or "tf32", which lies in float32
    quantisation: Quantisation | None = None  # for an integer type

    @property
    def zero_point(self) -> int:
        return self.quantisation.zero_point if self.quantisation else 0


def constant(graph: Graph, array: np.ndarray) -> Value:
    value = Value(list(array.shape), array.dtype.name, is_constant=True)
    graph.weights[value] = np.ascontiguousarray(array)
    return value


def widened(graph: Graph, stored: Value, storage: Storage, layer: str) -> Value:
    steps = storage.quantisation and constant(graph, storage.quantisation.steps)
    return graph.emit(narrow.widen, stored, steps, storage.zero_point, layer=layer)
