"""What each layer's data is like: a float32 model returns its statistics, sample after sample."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from relay_frontend.graph.ir import Graph, Value
from relay_frontend.op.elementwise import elementwise
from relay_frontend.op.reduction import reduce
from relay_frontend.precision.layers import layers_of
from schedules.planning.narrowing import ChannelStatistics

_KEPT_EXTREMES = 3  # samples, for each channel
_MOST_EXCESS = 2  # of a channel's extreme over the last of those: more is an outlier


def observed(graph: Graph) -> tuple[Graph, list[int]]:
    """The graph with four more outputs for each layer's data, and those layers' places."""
    result = replace(graph, nodes=list(graph.nodes), outputs=list(graph.outputs))
    places = {layer.data: place for place, layer in enumerate(layers_of(graph))}
    for data in places:
        result.outputs += _statistics_of(result, data)
    return result, list(places.values())


def _statistics_of(graph: Graph, data: Value) -> list[Value]:
    axes = range(len(data.shape) - 1)
    squares = graph.emit(elementwise, data, data, function="mul", dtype="float32", layer="")
    terms = (data, "min"), (data, "max"), (data, "mean"), (squares, "mean")
    return [graph.emit(reduce, value, function, axes, False, layer="") for value, function in terms]


class Observer:
    """Its memory does not grow with the number of samples."""

    def __init__(self) -> None:
        self._lows: list[np.ndarray] = []
        self._highs: list[np.ndarray] = []
        self._sums: np.ndarray | int = 0
        self._count = 0

    def add(self, outputs: Sequence[np.ndarray]) -> None:
        low, high, *means = outputs
        self._lows = list(np.sort([*self._lows, low], 0)[:_KEPT_EXTREMES])
        self._highs = list(-np.sort(-np.array([*self._highs, high]), 0)[:_KEPT_EXTREMES])
        self._sums = self._sums + np.array(means, "float64")
        self._count += 1

    def statistics(self) -> ChannelStatistics:
        low = np.maximum(self._lows[0], _MOST_EXCESS * self._lows[-1].min())
        high = np.minimum(self._highs[0], _MOST_EXCESS * self._highs[-1].max())
        return ChannelStatistics(low, high, *(np.asarray(self._sums) / self._count))
