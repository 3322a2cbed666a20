"""A user's operator around a weighted sum, as three: its rows, a linear layer, and the rest.

The layer can then take any arithmetic. Its rows are stored, so in float32 it is only for those that
the GEMM core could not gather itself.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tvm import te

from relay_frontend.graph.ir import Graph, Node, Value
from relay_frontend.op.matmul import linear
from relay_frontend.op.movement import permute, reshape
from relay_frontend.own_operators import part_of
from schedules.planning.own_declaration import SCHEDULED, OwnDeclaration, bound_call
from schedules.restating.redeclaring import redeclared
from schedules.restating.usual_forms import in_usual_forms
from schedules.restating.weighted_sums import WeightedSum
from topi_ext.language.sizes import as_index
from topi_ext.language.stage import key_of, noting_stages, stages_of


def as_layer(graph: Graph, node: Node, is_narrow: bool) -> Sequence[Value] | None:
    """Its results from those three, or None if it is no such operator."""
    own = node.operator.compute
    if not isinstance(own, OwnDeclaration) or SCHEDULED in node.options:
        return None
    parts = _Parts(own, tuple(value.is_constant for value in node.inputs))
    types = tuple((tuple(value.shape), value.dtype) for value in node.inputs)
    options = tuple(node.options.items())
    inputs, outputs, found = parts.declared(types, options, {})
    if found is None or node.outputs[0].is_constant:
        return None
    if found.is_plain and not is_narrow:
        return None

    def part(compute: Any, results: Sequence[te.Tensor], *first: Value) -> list[Value]:
        needed = set(map(key_of, stages_of(results)))
        used = tuple(place for place, x in enumerate(inputs) if key_of(x) in needed)
        names = own.input_names(bound_call(own, inputs, node.options))
        operator = part_of(own.name, compute, [*["sum"] * len(first), *(names[i] for i in used)])
        given = dict(used=used, types=types, options=options)
        return graph.add(operator, [*first, *(node.inputs[i] for i in used)], given, node.layer)

    def emit(operator: Any, *args: Any) -> Value:
        return graph.emit(operator, *args, layer=node.layer)

    (rows,) = part(parts.rows, [found.rows()])
    constants = [value for value in node.inputs if value.is_constant]
    matrix = emit(permute, constants[found.weight], found.weight_axes)
    depth = math.prod(matrix.shape[1:])
    outer = rows.shape[: -len(found.terms)]
    totals = emit(
        linear,
        emit(reshape, rows, [*outer, depth]),
        emit(reshape, matrix, [matrix.shape[0], depth]),
    )
    axes = list(range(len(outer)))
    axes.insert(found.column, len(outer))
    stand_in = te.placeholder(found.stage.shape, "float32")
    return part(parts.rest, _over(outputs, found, stand_in), emit(permute, totals, axes))


@dataclass(frozen=True)
class _Parts:
    """Declarations that take only the inputs that they use, and the `types` of all."""

    own: OwnDeclaration
    are_constant: tuple[bool, ...]

    def declared(
        self, types: Any, options: Any, given: dict[int, te.Tensor]
    ) -> tuple[list[te.Tensor], list[te.Tensor], WeightedSum | None]:
        inputs = [
            given[place] if place in given else te.placeholder(list(map(as_index, shape)), dtype)
            for place, (shape, dtype) in enumerate(types)
        ]
        with noting_stages() as ours:
            outputs = self.own.formula(bound_call(self.own, inputs, dict(options)))
        if ours:  # it calls our own operators, which have their own ways to the core
            return inputs, outputs, None
        outputs = in_usual_forms(outputs, set(map(key_of, stages_of(inputs))), keeps_stages=False)
        constants = [x for x, is_constant in zip(inputs, self.are_constant) if is_constant]
        return inputs, outputs, WeightedSum.under(outputs, constants, inputs)

    def rows(self, *tensors: te.Tensor, used: Any, types: Any, options: Any) -> te.Tensor:
        *_, found = self.declared(types, options, dict(zip(used, tensors, strict=True)))
        assert found
        return found.rows()

    def rest(self, *tensors: te.Tensor, used: Any, types: Any, options: Any) -> list[te.Tensor]:
        totals, *others = tensors
        _, outputs, found = self.declared(types, options, dict(zip(used, others, strict=True)))
        assert found
        return _over(outputs, found, totals)


def _over(outputs: Sequence[te.Tensor], found: WeightedSum, totals: te.Tensor) -> list[te.Tensor]:
    return redeclared(
        outputs, lambda old, _: [totals] if key_of(old) == key_of(found.stage) else None
    )
