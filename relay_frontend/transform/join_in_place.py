"""A join's parts are written straight into it, and their other readers read them there."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from relay_frontend.graph.ir import Graph, KernelCall, Node, Value
from relay_frontend.op.convolution import conv2d, convolution
from relay_frontend.op.kinds import Kind
from relay_frontend.op.matmul import linear
from relay_frontend.op.movement import concat, overlay, place, strided_slice
from relay_frontend.op.pooling import avg_pool, max_pool
from schedules.planning.options import BuildOptions
from topi_ext.language.sizes import volume
from topi_ext.tensor.movement import replaced

Readers = Mapping[Value, Sequence[Node | KernelCall | None]]

_READ_THROUGH_VIEWS = {x.name for x in (conv2d, convolution, linear, max_pool, avg_pool)}
_SHORTEST_RUN = 64  # bytes: a reader of less than a cache line would fetch the other parts too


class _Home(NamedTuple):
    """Where in a join a value lies."""

    join: Node
    start: int

    @property
    def axis(self) -> int:
        return int(self.join.options["axis"])


def join_in_place(graph: Graph, _: BuildOptions) -> Graph:
    joins = _Joins(graph)
    result = graph.emptied()
    placed: dict[tuple[Value, _Home], Value] = {}
    windows: dict[Value, tuple[Value, int, int]] = {}  # a placed part, the axis, and the start

    def put(part: Value, home: _Home, layer: str) -> Value:
        if (part, home) not in placed:
            zeros = [0] * len(part.shape)
            after = home.join.outputs[0].shape[home.axis] - home.start - part.shape[home.axis]
            sides = replaced(zeros, home.axis, home.start), replaced(zeros, home.axis, after)
            placed[part, home] = result.emit(place, read(part, layer), *sides, layer=layer)
            placed[part, home].is_constant = False
        return placed[part, home]

    def read(value: Value, layer: str) -> Value:
        """Each reader has a slice of its own, which its kernel takes in."""
        if value not in windows:
            return value
        whole, axis, start = windows[value]
        return result.emit(strided_slice, whole, axis, start, value.shape[axis], layer=layer)

    for node in graph.nodes:
        assert isinstance(node, Node)
        value = node.outputs[0]
        if node in joins.parts:
            parts = [put(part, home, node.layer) for part, home in joins.parts[node]]
            result.nodes.append(Node(overlay, parts, {}, node.outputs, node.layer, Kind.OVERLAY))
        elif (source := next(iter(node.inputs), None)) in windows and joins.is_piece(node):
            whole, axis, start = windows[source]
            windows[value] = whole, axis, start + node.options["start"]
        elif node not in joins.absorbed:
            result.nodes.append(replace(node, inputs=[read(x, node.layer) for x in node.inputs]))
            if home := joins.shared.get(value):
                windows[value] = put(value, home, node.layer), home.axis, home.start
    return replace(result, outputs=graph.outputs)


def ends_of_kernels(graph: Graph, readers: Readers) -> set[Value]:
    """What an anchor or its epilogue makes."""
    found: set[Value] = set()
    for node in graph.nodes:
        assert isinstance(node, Node)
        value, *others = node.outputs
        follows = any(x in found and len(readers[x]) == 1 for x in node.inputs)
        if node.kind is Kind.ANCHOR or (node.kind is Kind.ELEMENTWISE and follows):
            found.update([] if others or value.is_constant else [value])
    return found


class _Joins:
    def __init__(self, graph: Graph) -> None:
        self._readers = graph.readers()
        self._fresh = ends_of_kernels(graph, self._readers)
        nodes = [node for node in graph.nodes if isinstance(node, Node)]
        self._makers = {node.outputs[0]: node for node in nodes}
        self.parts: dict[Node, list[tuple[Value, _Home]]] = {}  # of the joins that take no kernel
        self.absorbed = set[Node]()  # the joins within those
        self.shared: dict[Value, _Home] = {}  # the parts that have other readers
        for node in reversed(nodes):
            if node.operator is concat and node not in self.absorbed and self._may_place(node):
                self._consider(node)

    def is_piece(self, node: Node) -> bool:
        """Whether it is a stretch of a shared part, along that one's join."""
        home = self.shared.get(node.inputs[0])
        return home is not None and _is_stretch(node, home.axis)

    def _may_place(self, join: Node) -> bool:
        """An elementwise reader would fuse with the copy, which then costs nothing."""
        kinds = {getattr(reader, "kind", None) for reader in self._readers[join.outputs[0]]}
        # A static whole is not enough: n rows may be joined with 10 - n.
        has_fixed_places = all(part.is_static and 0 not in part.shape for part in join.inputs)
        return has_fixed_places and kinds != {Kind.ELEMENTWISE}

    def _consider(self, join: Node) -> None:
        axis = join.options["axis"]
        nested = [join]
        parts = self._reunited(self._leaves(join, nested), axis)
        homes, start = list[tuple[Value, _Home]](), 0
        for part in parts:
            homes.append((part, _Home(join, start)))
            start += part.shape[axis]
        fresh = [(x, home) for x, home in homes if x in self._fresh and parts.count(x) == 1]
        alone = [x for x, _ in fresh if self._readers[x][0] in nested and self._is_read_once(x)]
        shared = {x: h for x, h in fresh if x not in alone and self._may_share(x, axis, nested)}
        if 2 * sum(volume(x.shape) for x in [*alone, *shared]) >= volume(join.outputs[0].shape):
            self.parts[join] = homes
            self.absorbed.update(nested[1:])
            self.shared |= shared

    def _leaves(self, join: Node, nested: list[Node]) -> list[Value]:
        """The parts of joins within it, which are added to `nested`, in place of those."""
        leaves = []
        pending = join.inputs[::-1]  # a loop that appends nests deeper than Python may recurse
        while pending:
            inner = self._makers.get(part := pending.pop())
            is_alike = inner and inner.operator is concat and inner.options == join.options
            if inner and is_alike and self._is_read_once(part) and self._may_place(inner):
                nested.append(inner)
                pending += inner.inputs[::-1]
            else:
                leaves.append(part)
        return leaves

    def _reunited(self, parts: Sequence[Value], axis: int) -> list[Value]:
        """Where all the chunks of a value come in their order, that value."""
        result: list[Value] = []
        run, source, end = 0, None, 0
        for part in parts:
            result.append(part)
            maker = self._makers.get(part)
            if maker is None or not _is_stretch(maker, axis):
                source = None
                continue
            if maker.options["start"] == 0:
                run, source, end = 0, maker.inputs[0], 0
            if maker.inputs[0] is not source or maker.options["start"] != end:
                source = None
                continue
            run, end = run + 1, end + part.shape[axis]
            if source.is_static and end == source.shape[axis]:
                result[-run:] = [source]
                source = None
        return result

    def _may_share(self, part: Value, axis: int, nested: Sequence[Node]) -> bool:
        def reads_in_place(reader: Node | KernelCall | None) -> bool:
            if not isinstance(reader, Node):
                return False
            is_known = reader.operator.name in _READ_THROUGH_VIEWS or reader.operator is concat
            return is_known or reader.kind is Kind.ELEMENTWISE

        def is_fit(value: Value) -> bool:
            run = volume(value.shape[axis:]) * np.dtype(value.dtype).itemsize
            others = [reader for reader in self._readers[value] if reader not in nested]
            pieces = [x for x in others if value is part and x and _is_stretch(x, axis)]
            rest = [reader for reader in others if reader not in pieces]
            is_long = run >= _SHORTEST_RUN or not rest
            results = (piece.outputs[0] for piece in pieces)
            return is_long and all(map(reads_in_place, rest)) and all(map(is_fit, results))

        return part not in self.shared and is_fit(part)

    def _is_read_once(self, value: Value) -> bool:
        return len(self._readers[value]) == 1


def _is_stretch(node: Node | KernelCall, axis: int) -> bool:
    if not isinstance(node, Node) or node.operator is not strided_slice:
        return False
    options = node.options
    is_static = isinstance(options["start"], int) and isinstance(options["length"], int)
    return is_static and (options["axis"], options["step"]) == (axis, 1)
