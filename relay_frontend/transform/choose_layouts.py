"""Channels last inside, PyTorch's layout at the edges.

Each value is held in some order of its axes. A permutation only changes that order, most operators
follow it, and elements move only where an operator asks for an order that is not there.
"""

from collections.abc import Sequence

from relay_frontend.graph.ir import Graph, Node, Value
from relay_frontend.op.kinds import Kind
from relay_frontend.op.layouts import Choice, Held, Order
from relay_frontend.op.movement import permute, reshape
from schedules.planning.options import BuildOptions
from topi_ext.language.sizes import Shape, is_one, same, volume


def choose_layouts(graph: Graph, _: BuildOptions) -> Graph:
    layouts = _Layouts(graph.emptied())
    for node in graph.nodes:
        assert isinstance(node, Node)
        layouts.place(node)
    layouts.graph.outputs = [layouts.in_order(value, None, "output") for value in graph.outputs]
    return layouts.graph


class _Layouts:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._copies: dict[Value, dict[Order, Value]] = {}  # the first is the original

    def place(self, node: Node) -> None:
        held = [
            Held(v.shape, self._order_for(node, v), v.is_constant, v.dtype) for v in node.inputs
        ]
        if node.operator is permute:
            copies = self._copies_of(node.inputs[0]).items()
            renamed = {tuple(map(node.options["axes"].index, order)): v for order, v in copies}
            self._copies[node.outputs[0]] = renamed
            return
        rule = _reshape_choice if node.operator is reshape else node.operator.layout
        choice = rule(held, node.options) if rule else Choice([], node.options, None)
        orders = [*choice.inputs, *[None] * len(held)]
        inputs = [
            self.in_order(v, order, node.layer)
            for v, order in zip(node.inputs, orders, strict=False)
        ]
        results = self.graph.add(node.operator, inputs, choice.options, node.layer)
        for old, new in zip(node.outputs, results, strict=True):
            self._copies[old] = {choice.output or _plain(len(old.shape)): new}

    def _order_for(self, node: Node, value: Value) -> Order:
        """That of its original, or of a copy that lies as the other terms of a sum do.

        Otherwise each layer of a residual stream would keep the order in which it began.
        """
        original, *copies = self._copies_of(value)
        if node.kind is not Kind.ELEMENTWISE or not copies:
            return original
        others = (v for v in node.inputs if v is not value and not v.is_constant)
        theirs = [
            next(iter(self._copies_of(v))) for v in others if len(v.shape) == len(value.shape)
        ]
        return next((order for order in (original, *copies) if order in theirs), original)

    def in_order(self, value: Value, order: Order | None, layer: str) -> Value:
        """`value` as it lies in `order`, which may add leading axes of size 1."""
        rank = len(value.shape)
        copies = self._copies_of(value)
        order = _plain(rank) if order is None else order
        added = len(order) - rank
        if order[:added] == _plain(added):  # broadcasting supplies those
            order = tuple(axis - added for axis in order[added:])
            added = 0
        if order in copies:
            return copies[order]
        shape = [*[1] * added, *value.shape]
        own = tuple(axis - added for axis in order if axis >= added)
        (current, result), *_ = copies.items()
        if _varying(current, value.shape) != _varying(own, value.shape):
            result = self.graph.emit(permute, result, [current.index(a) for a in own], layer=layer)
        result = self._reshaped(result, [shape[axis] for axis in order], layer)
        if not added:
            copies[order] = result
        return result

    def _reshaped(self, value: Value, shape: Shape, layer: str) -> Value:
        is_same = len(shape) == len(value.shape) and all(map(same, shape, value.shape))
        return value if is_same else self.graph.emit(reshape, value, shape, layer=layer)

    def _copies_of(self, value: Value) -> dict[Order, Value]:
        return self._copies.setdefault(value, {_plain(len(value.shape)): value})


def _plain(rank: int) -> Order:
    return tuple(range(rank))


def _varying(order: Sequence[int], shape: Shape) -> list[int]:
    return [axis for axis in order if not is_one(shape[axis])]


def _reshape_choice(inputs: Sequence[Held], options: dict[str, Shape]) -> Choice:
    """Runs of axes that are merged or split keep their place in memory."""
    (held,) = inputs
    shape = options["shape"]
    runs = _matching_runs(held.shape, shape)
    moved = sorted(runs, key=lambda run: max(map(held.order.index, run[0])))
    if moved == runs:
        return Choice([], options, None)

    def order_of(side: int, sizes: Shape) -> Order:
        ones = [axis for axis, size in enumerate(sizes) if is_one(size)]
        return (*ones, *(axis for run in moved for axis in run[side]))

    order = order_of(1, shape)
    return Choice([order_of(0, held.shape)], {"shape": tuple(shape[axis] for axis in order)}, order)


def _matching_runs(old: Shape, new: Shape) -> list[tuple[list[int], list[int]]]:
    """The shortest runs of axes, in each shape, that hold the same elements."""
    left, right = (_varying(range(len(shape)), shape) for shape in (old, new))
    runs = []
    while left and right:
        lengths = ((i, j) for i in range(1, len(left) + 1) for j in range(1, len(right) + 1))
        i, j = next(
            (
                (i, j)
                for i, j in lengths
                if same(volume(old[a] for a in left[:i]), volume(new[a] for a in right[:j]))
            ),
            (len(left), len(right)),
        )
        runs.append((left[:i], right[:j]))
        left, right = left[i:], right[j:]
    is_empty = any(same(size, 0) for size in old)
    return [] if left or right or is_empty else runs
