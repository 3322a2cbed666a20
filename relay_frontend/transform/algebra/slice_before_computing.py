"""Layers work out only the rows that are read, as where a transformer keeps its class token."""

from collections.abc import Sequence
from typing import NamedTuple

from relay_frontend.graph.ir import Graph, Node, Value
from relay_frontend.op.elementwise import elementwise
from relay_frontend.op.kinds import Kind
from relay_frontend.op.matmul import attention, linear
from relay_frontend.op.movement import permute, reshape, strided_slice
from relay_frontend.op.normalization import layer_norm
from schedules.planning.options import BuildOptions
from topi_ext.language.sizes import Shape, Size, is_one, same, simplified, volume
from topi_ext.tensor.movement import replaced


class _Cut(NamedTuple):
    axis: int
    start: Size
    length: Size

    def is_same(self, other: "_Cut | None") -> bool:
        return other is not None and all(map(same, self, other))


Cuts = Sequence[_Cut | None]  # for each input of a node; None is all of it


def slice_before_computing(graph: Graph, _: BuildOptions) -> Graph:
    narrowable = _narrowable(graph)
    # The old graph's values: a dropped slice leaves a new one with readers that want other cuts.
    narrowed = set[Value]()
    old_inputs = {node.outputs[0]: node.inputs for node in graph.nodes}

    def rewrite(new: Graph, node: Node) -> list[Value] | None:
        result = node.outputs[0]
        are_cut = [value in narrowed for value in old_inputs[result]]
        if node.operator is strided_slice and any(are_cut):
            return node.inputs
        if result not in narrowable or not (any(are_cut) or node.kind is Kind.ANCHOR):
            return None
        cut, cuts = narrowable[result]
        inputs = [
            x if is_cut or own is None else new.emit(strided_slice, x, *own, layer=node.layer)
            for x, own, is_cut in zip(node.inputs, cuts, are_cut, strict=True)
        ]
        options = dict(node.options)
        if node.operator is reshape:
            options["shape"] = tuple(replaced(options["shape"], cut.axis, cut.length))
        narrowed.add(result)
        return new.add(node.operator, inputs, options, node.layer)

    return graph.rewritten(rewrite)


def _narrowable(graph: Graph) -> dict[Value, tuple[_Cut, Cuts]]:
    """The results of which all readers want one part, with the parts of the inputs behind that."""
    wanted: dict[Value, list[_Cut | None]] = {value: [None] for value in graph.outputs}
    found: dict[Value, tuple[_Cut, Cuts]] = {}
    for node in reversed(graph.nodes):
        assert isinstance(node, Node)
        result = node.outputs[0]
        cut, *others = wanted.get(result, [None])
        is_agreed = cut is not None and all(map(cut.is_same, others)) and not result.is_constant
        cuts = _cuts_behind(node, cut) if cut and is_agreed else None
        if cut and cuts:
            found[result] = cut, cuts
        for value, own in zip(node.inputs, cuts or [_cut_made_by(node)] * len(node.inputs)):
            wanted.setdefault(value, []).append(own)
    return found


def _cut_made_by(node: Node) -> _Cut | None:
    """If it keeps at most half. A symbolic bound might not be known yet where the work is done."""
    if node.operator is not strided_slice or node.options["step"] != 1:
        return None
    axis, start, length = (node.options[name] for name in _Cut._fields)
    size = node.inputs[0].shape[axis]
    if not (isinstance(start, int) and isinstance(length, int) and length):
        return None
    return None if isinstance(size, int) and 2 * length > size else _Cut(axis, start, length)


def _cuts_behind(node: Node, cut: _Cut) -> Cuts | None:
    shape = node.outputs[0].shape
    whole = [None] * (len(node.inputs) - 1)

    def broadcast(value: Value) -> _Cut | None:
        axis = cut.axis - len(shape) + len(value.shape)
        return None if axis < 0 or is_one(value.shape[axis]) else cut._replace(axis=axis)

    if node.operator is elementwise:
        cuts = list(map(broadcast, node.inputs))
        return cuts if any(cuts) else None
    if node.operator is permute:
        return [cut._replace(axis=node.options["axes"][cut.axis])]
    if node.operator is reshape:
        return _before_reshape(cut, shape, node.inputs[0].shape)
    if node.operator in (linear, layer_norm):
        return [cut, *whole] if cut.axis < len(shape) - node.options.get("axes", 1) else None
    if node.operator is attention and cut.axis == len(shape) - 2 and not node.options["is_causal"]:
        return [cut, None, None, *map(broadcast, node.inputs[3:])]
    return None


def _before_reshape(cut: _Cut, new: Shape, old: Shape) -> Cuts | None:
    """The same elements, if they are a stretch of one of the old axes."""
    inner = volume(new[cut.axis + 1 :])
    for axis, size in enumerate(old):
        step = volume(old[axis + 1 :])
        if is_one(size) or same(step, 0) or not same(volume(old[:axis]), volume(new[: cut.axis])):
            continue
        ratio = 1 if same(inner, step) else simplified(inner // step)
        if same(volume([ratio, step]), inner):
            return [_Cut(axis, volume([cut.start, ratio]), volume([cut.length, ratio]))]
    return None
