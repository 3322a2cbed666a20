"""What each layer's data is like: a float32 model returns its statistics, sample after sample."""

from collections.abc import Container, Sequence
from dataclasses import replace

import numpy as np

from relay_frontend.graph.ir import Graph, Value
from relay_frontend.op.elementwise import elementwise
from relay_frontend.op.kinds import Kind
from relay_frontend.op.reduction import reduce
from relay_frontend.op.registry import register
from relay_frontend.precision.layers import layers_of
from schedules.planning.narrowing import ChannelStatistics
from topi_ext.tensor import reduction

_MOST_OUTLIERS = 2  # samples, for each channel
_SAMPLES_PER_OUTLIER = 4  # among fewer, it may be the small ones that are odd
_MOST_EXCESS = 2  # of a channel's extreme over the widest without outliers: more is cut off
_SECOND_OF_ONE = 0.8  # a guess at the share of one sample's extremes that another would reach
_STATISTICS = 4  # outputs for each layer's data

# Unlike `reduce`, it stands empty data.
_fold = register(reduction.fold, Kind.ANCHOR)


class Calibration:
    """`graph` has more outputs than the model, which `add` takes in. Its memory does not grow."""

    def __init__(self, graph: Graph, names: Container[str]) -> None:
        self.graph = replace(graph.emptied(), nodes=list(graph.nodes), outputs=list(graph.outputs))
        self._own_outputs = len(graph.outputs)
        observers: dict[Value, _Observer] = {}
        self._by_place: dict[int, _Observer] = {}
        for place, layer in enumerate(layers_of(graph) if names else ()):
            if layer.name in names:
                self._by_place[place] = observers.setdefault(layer.data, _Observer(layer.name))
        self._observers = list(observers.values())
        for data in observers:
            self.graph.outputs += _statistics_of(self.graph, data)

    def add(self, outputs: Sequence[np.ndarray]) -> Sequence[np.ndarray]:
        """Gives back the model's own outputs."""
        starts = range(self._own_outputs, len(outputs), _STATISTICS)
        for observer, start in zip(self._observers, starts, strict=True):
            observer.add(*outputs[start : start + _STATISTICS])
        return outputs[: self._own_outputs]

    def statistics(self) -> dict[int, ChannelStatistics]:
        """By each layer's place. A layer whose data was always empty has none."""
        return {place: seen.statistics() for place, seen in self._by_place.items() if seen.count}


def _statistics_of(graph: Graph, data: Value) -> list[Value]:
    axes = tuple(range(len(data.shape) - 1))
    squares = graph.emit(elementwise, data, data, function="mul", dtype="float32", layer="")
    extremes = [graph.emit(_fold, data, end, axes, False, layer="") for end in ("min", "max")]
    means = [graph.emit(reduce, value, "mean", axes, False, layer="") for value in (data, squares)]
    return extremes + means


class _Observer:
    def __init__(self, name: str) -> None:
        self._name = name
        self._lows: list[np.ndarray] = []
        self._highs: list[np.ndarray] = []
        self._sums: np.ndarray | int = 0
        self.count = 0

    def add(self, low: np.ndarray, high: np.ndarray, *means: np.ndarray) -> None:
        if (low > high).all():  # empty, as where a detector found nothing
            return
        if not np.isfinite([low, high, *means]).all():
            raise ValueError(
                f"the data that reaches the layer {self._name!r} holds NaN, infinities or numbers "
                "too large to square, so it has no range for int8"
            )
        self._lows = list(np.sort([*self._lows, low], 0)[: _MOST_OUTLIERS + 1])
        self._highs = list(-np.sort(-np.array([*self._highs, high]), 0)[: _MOST_OUTLIERS + 1])
        self._sums = self._sums + np.array(means, "float64")
        self.count += 1

    def statistics(self) -> ChannelStatistics:
        outliers = min(_MOST_OUTLIERS, (self.count - 1) // _SAMPLES_PER_OUTLIER)
        usual = max(-self._lows[outliers].min(), self._highs[outliers].max())
        reach = _MOST_EXCESS * usual if usual > 0 else np.inf
        low, high = (np.clip(ends[0], -reach, reach) for ends in (self._lows, self._highs))
        seconds = (
            np.clip(ends[1], -reach, reach) if self.count > 1 else ends[0] * _SECOND_OF_ONE
            for ends in (self._lows, self._highs)
        )
        second_low, second_high = seconds
        return ChannelStatistics(
            low, high, second_low, second_high, self.count, *(np.asarray(self._sums) / self.count)
        )
