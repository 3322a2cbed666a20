"""Reading a formula back from the nodes that compute it."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from relay_frontend.graph.ir import Graph, Node, Value
from relay_frontend.op import movement, reduction
from relay_frontend.op.elementwise import elementwise
from relay_frontend.op.registry import Operator
from topi_ext.language.sizes import Shape, is_one, same

Term: TypeAlias = Any  # a `Value`, a number, a formula of sizes, or None where nothing matched

# To unpack in place of a failed match. No later test of their parts succeeds.
NO_PAIR: list[Term] = [None] * 2
NO_TRIPLE: list[Term] = [None] * 3
NO_REDUCTION: tuple[Term, tuple[int, ...]] = None, ()

_CLOSE = 1e-6  # a constant that was rounded to float32, or typed with seven digits


class Match:
    """One try of a rule, which ends at the node `root`."""

    def __init__(
        self, graph: Graph, makers: Mapping[Value, Node], reads: Counter[Value], root: Node
    ) -> None:
        self._graph = graph
        self._makers = makers
        self._reads = reads
        self._root = root
        self.dtype = root.outputs[0].dtype

    def made_by(self, value: Term, operator: Operator) -> Node | None:
        node = self._makers.get(value) if isinstance(value, Value) else None
        return node if node and node.operator is operator else None

    def is_private(self, value: Term) -> bool:
        """Whether it is needed for nothing else, so that it need not be computed any more."""
        return value is self._root.outputs[0] or self._reads[value] == 1

    def are_private(self, *values: Value) -> bool:
        """Whether only each other and the root read them."""
        nodes = {self._root, *(self._makers[value] for value in values)}
        inner = Counter(value for node in nodes for value in node.inputs)
        return all(self._reads[value] == inner[value] for value in values)

    def operands(self, value: Term, function: str) -> list[Term] | None:
        """Of `function`, if that makes `value` in the pattern's own dtype."""
        node = self.made_by(value, elementwise)
        if not node or (node.options["function"], node.options["dtype"]) != (function, self.dtype):
            return None
        if any(x.dtype != self.dtype for x in node.inputs[function == "where" :]):
            return None
        tensors = iter(node.inputs)
        slots = node.options["operands"] or [None] * len(node.inputs)
        rank = max((len(x.shape) for x in node.inputs if self._number(x) is x), default=0)
        terms = (next(tensors) if slot is None else slot for slot in slots)
        return [
            self._number(x) if isinstance(x, Value) and len(x.shape) <= rank else x for x in terms
        ]

    def argument(self, value: Term, function: str) -> Term:
        operands = self.operands(value, function)
        return operands[0] if operands else None

    def either_way(self, value: Term, function: str) -> Iterator[tuple[Term, Term]]:
        if operands := self.operands(value, function):
            yield operands[0], operands[1]
            yield operands[1], operands[0]

    def plus_number(self, value: Term) -> tuple[Term, float] | tuple[None, None]:
        pairs = self.either_way(value, "add")
        return next(((a, b) for a, b in pairs if is_number(b)), (None, None))

    def factors(self, value: Term) -> tuple[float, list[Term]]:
        """A number and tensors whose product it is. A product that others read stays whole."""
        if is_number(value):
            return float(value), []
        if isinstance(value, Value) and self.is_private(value):
            if operands := self.operands(value, "mul"):
                (a, left), (b, right) = map(self.factors, operands)
                return a * b, left + right
            if (operands := self.operands(value, "div")) and is_number(operands[1]) and operands[1]:
                number, tensors = self.factors(operands[0])
                return number / operands[1], tensors
        return 1.0, [value]

    def reduced(self, value: Term, function: str) -> tuple[Value, tuple[int, ...]] | None:
        """What `value` is that reduction of, and over which axes, if it keeps those."""
        node = self.made_by(value, reduction.reduce)
        if not node or node.options["function"] != function or not node.options["keepdims"]:
            return None
        return node.inputs[0], tuple(node.options["axes"])

    def emit(self, operator: Operator, *args: Any, **options: Any) -> Value:
        return self._graph.emit(operator, *args, **options, layer=self._root.layer)

    def emit_as(self, node: Node, inputs: Sequence[Value]) -> Value:
        return self._graph.add(node.operator, inputs, node.options, node.layer)[0]

    def apply(self, function: str, *tensors: Value, dtype: str | None = None) -> Value:
        return self.emit(elementwise, *tensors, function=function, dtype=dtype or self.dtype)

    def permuted(self, value: Value, axes: Sequence[int]) -> Value:
        return (
            value if list(axes) == sorted(axes) else self.emit(movement.permute, value, tuple(axes))
        )

    def _number(self, value: Value) -> Term:
        node = self.made_by(value, movement.full)
        is_single = node and all(map(is_one, value.shape)) and is_number(node.options["value"])
        return node.options["value"] if node and is_single else value


def is_number(term: Term) -> bool:
    return isinstance(term, int | float)


def is_about(term: Term, number: float) -> bool:
    return is_number(term) and math.isclose(term, number, rel_tol=_CLOSE)


def same_shape(a: Shape, b: Shape) -> bool:
    return len(a) == len(b) and all(map(same, a, b))


def fits_in(shape: Shape, whole: Shape) -> bool:
    """Whether it broadcasts to `whole`, and needs no condition on the sizes to do so."""
    pairs = zip(reversed(shape), reversed(whole))
    return len(shape) <= len(whole) and all(is_one(a) or same(a, b) for a, b in pairs)
