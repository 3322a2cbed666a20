"""A float32 graph in which one more input says how much each layer's data is rounded."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from relay_frontend.graph.ir import Graph, Node, Value
from relay_frontend.op.elementwise import elementwise
from relay_frontend.op.movement import strided_slice
from relay_frontend.precision.early_rounding import rounded
from relay_frontend.precision.layers import Layer, attentions_of, layers_of
from relay_frontend.precision.quantiser import quantisation_for
from relay_frontend.precision.storage import Storage, widened
from schedules.planning.narrowing import ChannelStatistics

_BFLOAT16_NOISE = 1.66e-3  # the relative error of rounding to it, as a root mean square
_KINDS = 2  # of noise for each layer: relative to each value, and that of its own 8-bit steps


def with_noise(graph: Graph, statistics: Mapping[int, ChannelStatistics], count: int) -> Graph:
    """Its last input is one of `noise_gains`. The layers that have `statistics` can be quantised.

    The noise is in the data, so a layer whose terms cancel amplifies it as it would rounding.
    Past the layers, the `count` includes attention, whose queries get it.
    """
    layers = layers_of(graph)
    nodes = [*(layer.node for layer in layers), *attentions_of(graph)][:count]
    places = {node.outputs[0]: place for place, node in enumerate(nodes)}
    gains = Value([_KINDS * count], "float32", name="gains")

    def noisy(new: Graph, node: Node) -> list[Value] | None:
        if (place := places.get(node.outputs[0])) is None:
            return None

        def apply(function: str, *operands: Value) -> Value:
            options = dict(function=function, dtype="float32")
            return new.emit(elementwise, *operands, **options, layer=node.layer)

        exact = data = node.inputs[0]
        for kind, storage in enumerate(_storages(layers[place : place + 1], statistics.get(place))):
            gain = new.emit(strided_slice, gains, 0, _KINDS * place + kind, 1, 1, layer=node.layer)
            stored = rounded(new, exact, storage, node.layer, {})
            noise = apply("sub", widened(new, stored, storage, node.layer), exact)
            data = apply("add", data, apply("mul", noise, gain))
        return new.add(node.operator, [data, *node.inputs[1:]], node.options, node.layer)

    own = replace(graph, inputs=[*graph.inputs, gains], weights=dict(graph.weights))
    return own.rewritten(noisy)


def noise_gains(layer_count: int, place: int, error: float, is_quantised: bool) -> np.ndarray:
    """They round the layer at `place` about as an arithmetic with that `error` does."""
    gains = np.zeros((layer_count, _KINDS), "float32")
    # With its data truly quantised, the relative noise stands only for its weights.
    gains[place] = error / _BFLOAT16_NOISE / (2 if is_quantised else 1), is_quantised
    return gains.reshape(-1)


def _storages(readers: list[Layer], seen: ChannelStatistics | None) -> list[Storage]:
    quantised = [Storage("uint8", quantisation_for(seen, readers, "uint8"))] if seen else []
    return [Storage("bfloat16"), *quantised]
