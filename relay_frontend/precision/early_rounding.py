"""Rounding goes as early as it gives the same result, into the epilogues of earlier kernels."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from relay_frontend.graph.ir import Graph, Node, Value
from relay_frontend.op import narrow
from relay_frontend.op.elementwise import elementwise
from relay_frontend.op.movement import concat, permute, reshape
from relay_frontend.op.pooling import max_pool
from relay_frontend.op.sampling import resize
from relay_frontend.precision.storage import Storage, constant
from topi_ext.tensor.movement import inverse

_ONE_STEP = np.ones(())  # stands for those of a type that needs none


def rounded(
    graph: Graph, value: Value, storage: Storage, layer: str, sole_makers: Mapping[Value, Node]
) -> Value:
    """`value` in that storage. `sole_makers` has the nodes that it may go before."""
    maker = sole_makers.get(value)
    own = storage.quantisation
    if maker is not None and _clamps_in_vain(maker, storage):
        return rounded(graph, maker.inputs[0], storage, layer, sole_makers)
    if maker is not None and not _is_view_of_input(value, graph, sole_makers):
        inputs = []
        for part, steps in zip(maker.inputs, _steps_before(maker, own.steps if own else _ONE_STEP)):
            earlier = replace(storage, quantisation=own and replace(own, steps=steps))
            inputs.append(rounded(graph, part, earlier, layer, sole_makers))
        if inputs:
            return graph.add(maker.operator, inputs, maker.options, maker.layer)[0]
    if storage.dtype == "tf32":
        return graph.emit(elementwise, value, function="to_tf32", dtype="float32", layer=layer)
    if own is None:
        return graph.emit(elementwise, value, function="cast", dtype=storage.dtype, layer=layer)
    inverses = constant(graph, 1 / own.steps)
    return graph.emit(narrow.to_steps, value, inverses, own.zero_point, own.dtype, layer=layer)


def _is_view_of_input(value: Value, graph: Graph, makers: Mapping[Value, Node]) -> bool:
    """No kernel makes it, so rounding it earlier would gain nothing."""
    while value in makers and makers[value].operator in (permute, reshape):
        (value,) = makers[value].inputs
    return value in graph.inputs


def _clamps_in_vain(maker: Node, storage: Storage) -> bool:
    """Whether it is a ReLU or a clamp whose bounds lie beyond the integers' own."""
    if maker.operator is not elementwise or storage.quantisation is None:
        return False
    function = maker.options["function"]
    _, *bounds = (None, 0, math.inf) if function == "relu" else maker.options["operands"] or [None]
    are_numbers = len(bounds) == 2 and all(isinstance(bound, int | float) for bound in bounds)
    if function not in ("relu", "clamp") or not are_numbers or maker.inputs[0].dtype != "float32":
        return False
    limits = np.iinfo(storage.dtype)
    low, high = (np.rint(n / storage.quantisation.steps) + storage.zero_point for n in bounds)
    return bool((low <= limits.min).all() and (high >= limits.max).all())


def _steps_before(maker: Node, steps: np.ndarray) -> list[np.ndarray]:
    """For each of its inputs, if it only picks elements. Steps broadcast against their value."""
    options = maker.options
    rank = len(maker.outputs[0].shape)
    steps = steps.reshape((1,) * (rank - steps.ndim) + steps.shape)

    def is_even_along(axes: list[int]) -> bool:
        return all(steps.shape[axis] == 1 for axis in axes)

    if maker.operator is permute:
        return [steps.transpose(inverse(options["axes"]))]
    if maker.operator is reshape:
        return _steps_before_reshape(maker.inputs[0], maker.outputs[0], steps)
    if maker.operator.name == max_pool.name and options.get("result") == 0:  # without its indices
        first = 1 if options["layout"] == "NHWC" else 2
        return [steps] * is_even_along(list(range(first, first + rank - 2)))
    if maker.operator is resize and options["mode"].startswith("nearest"):
        return [steps] * is_even_along(options["axes"])
    if maker.operator is not concat:
        return []
    axis = options["axis"]
    if is_even_along([axis]):
        return [steps] * len(maker.inputs)
    lengths = [part.shape[axis] for part in maker.inputs]
    if not all(isinstance(length, int) for length in lengths):
        return []
    return np.split(steps, list(itertools.accumulate(lengths))[:-1], axis)


def _steps_before_reshape(data: Value, result: Value, steps: np.ndarray) -> list[np.ndarray]:
    """If the last axes of both hold the same elements, and the steps vary along those alone."""
    varying = list(itertools.dropwhile(lambda size: size == 1, steps.shape))
    if not varying:
        return [steps.reshape(())]
    for count in range(1, len(data.shape) + 1):
        last = data.shape[-count:]
        if not all(isinstance(size, int) for size in [*last, *result.shape[-len(varying) :]]):
            break
        if math.prod(last) == steps.size and result.shape[-len(varying) :] == varying:
            return [steps.reshape(last)]
    return []
