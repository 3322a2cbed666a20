"""The graph that the passes work on: a Relax function's bindings, as Python objects.

Relax would infer every type again after each pass, which costs seconds on a large model.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from tvm.ir import Expr, Var

from relay_frontend.op.kinds import Kind
from relay_frontend.op.registry import Operator
from schedules.planning.plans import Plan
from schedules.planning.workload import Workload
from topi_ext.language.requirements import Requirement
from topi_ext.language.sizes import Size, volume

# A large constant that is made from far less data is made at each run, not stored.
_LARGEST_INFLATED_CONSTANT = 1 << 22  # elements
_MOST_INFLATION = 64  # elements made for each that is read


@dataclass(eq=False)
class Value:
    shape: list[Size]
    dtype: str
    is_constant: bool = False
    name: str = ""

    @property
    def is_static(self) -> bool:
        return all(isinstance(size, int) for size in self.shape)


@dataclass(eq=False)
class Node:
    """One operator. `layer` is its place in the user's model."""

    operator: Operator
    inputs: list[Value]
    options: dict[str, Any]
    outputs: list[Value]
    layer: str
    kind: Kind


@dataclass(eq=False)
class KernelCall:
    """Operators fused into one kernel. `sizes` has the values of the workload's symbols."""

    workload: Workload
    inputs: list[Value]
    sizes: dict[str, Expr]
    outputs: list[Value]
    layer: str
    plan: Plan | None = None


@dataclass(frozen=True)
class LayerArithmetic:
    layer: str
    precision: str  # the ceiling that it was given
    arithmetic: str  # what it took
    error: float  # about how much that rounds its result


@dataclass
class Graph:
    inputs: list[Value]
    weights: dict[Value, np.ndarray]
    outputs: list[Value] = field(default_factory=list)
    nodes: list[Node | KernelCall] = field(default_factory=list)
    requires: list[Requirement] = field(default_factory=list)
    example_sizes: dict[str, int] = field(default_factory=dict)  # of the inputs' symbols
    do_weights_change: bool = False  # if so, no pass may count on their values
    exact_weights: frozenset[Value] = frozenset()  # of the convolutions barred from Winograd
    arithmetics: tuple[LayerArithmetic, ...] = ()  # once its layers are narrowed

    def emit(self, operator: Operator, *args: Any, layer: str, **kwargs: Any) -> Value:
        """Append an operator with one result, called as its declaration is."""
        (result,) = self.add(
            operator, *operator.bind(args, kwargs, lambda a: isinstance(a, Value)), layer
        )
        return result

    def add(
        self, operator: Operator, inputs: Sequence[Value], options: Mapping[str, Any], layer: str
    ) -> list[Value]:
        result = operator.infer([(value.shape, value.dtype) for value in inputs], options)
        outputs = [Value(shape, dtype) for shape, dtype in result.types]
        if _is_known_early(inputs, options, outputs):
            for output in outputs:
                output.is_constant = True
        self.nodes.append(Node(operator, list(inputs), dict(options), outputs, layer, result.kind))
        where = f" (in {layer})" if layer else ""
        self.requires += [Requirement(test, f"{text}{where}") for test, text in result.requires]
        return outputs

    @property
    def found_sizes(self) -> list[Var]:
        """The sizes that data decides, in the order in which a run finds them."""
        namers = (n for n in self.nodes if isinstance(n, Node) and n.kind is Kind.SIZES)
        return [name for node in namers for name in node.options["names"]]

    def emptied(self) -> "Graph":
        return replace(self, nodes=[], outputs=[], requires=list(self.requires))

    def rewritten(self, rewrite: Callable[["Graph", Node], Sequence[Value] | None]) -> "Graph":
        """A graph in which each node is what `rewrite` emits for it, or kept if that gives None."""
        graph = self.emptied()
        new: dict[Value, Value] = {}
        for old in self.nodes:
            node = replace(old, inputs=[new.get(value, value) for value in old.inputs])
            results = rewrite(graph, node) if isinstance(node, Node) else None
            if results is None:
                graph.nodes.append(node)
            else:
                new |= zip(node.outputs, results, strict=True)
        graph.outputs = [new.get(value, value) for value in self.outputs]
        return graph

    def readers(self) -> dict[Value, list[Node | KernelCall | None]]:
        """Who reads each value. None stands for the caller."""
        found: dict[Value, list[Node | KernelCall | None]] = {}
        for node in self.nodes:
            for value in node.inputs:
                found.setdefault(value, []).append(node)
        for value in self.outputs:
            found.setdefault(value, []).append(None)
        return found

    def __str__(self) -> str:
        return "\n".join(self._lines()) + "\n"

    def _lines(self) -> Iterator[str]:
        numbers: dict[Value, int] = {}

        def names(values: Sequence[Value]) -> str:
            return ", ".join(f"%{numbers.setdefault(value, len(numbers))}" for value in values)

        def typed(value: Value) -> str:
            return f"{names([value])}: {value.dtype}[{', '.join(map(str, value.shape))}]"

        yield from (f"input {typed(value)}  # {value.name!r}" for value in self.inputs)
        yield from (f"weight {typed(value)}  # {value.name!r}" for value in self.weights)
        for node in self.nodes:
            if isinstance(node, Node):
                name = node.operator.name
                details = node.options
            else:
                name = node.workload.name
                details = dict(node.plan.knobs) if node.plan else {}
            results = ", ".join(map(typed, node.outputs))
            when = "prepare " if node.outputs[0].is_constant else ""
            yield f"{when}{results} = {name}({names(node.inputs)}) {details}  # {node.layer!r}"
        yield f"return {names(self.outputs)}"


def symbolic_parts(value: Any) -> list[Expr]:
    """The expressions in an option."""
    if isinstance(value, tuple):
        return [part for item in value for part in symbolic_parts(item)]
    return [value] if isinstance(value, Expr) else []


def _is_known_early(
    inputs: Sequence[Value], options: Mapping[str, Any], outputs: Sequence[Value]
) -> bool:
    if not all(value.is_constant for value in inputs) or symbolic_parts(tuple(options.values())):
        return False
    if not all(value.is_static for value in outputs):
        return False
    read, made = (sum(volume(value.shape) for value in side) for side in (inputs, outputs))
    return bool(made <= max(_LARGEST_INFLATED_CONSTANT, _MOST_INFLATION * read))
