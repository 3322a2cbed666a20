"""Costly parts of a formula that do not depend on the lanes, worked out once, as tables."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import tvm
from tvm import te, tirx
from tvm.ir import Call, Expr, Var

from schedules.kernel.code import mutated, nodes_in, substituted
from schedules.kernel.inlining import bind_axes, is_branch
from schedules.kernel.nest import is_reduction
from schedules.restating.index_proofs import Prover
from schedules.restating.redeclaring import redeclared, results_of, with_formulas
from schedules.restating.subexpressions import Numbering, operands_of
from topi_ext.language.expressions import dtype_of, is_read
from topi_ext.language.stage import Role, role_of, stage

# In additions.
_DIVISION, _FUNCTION = 4, 20
_WORTH_HOISTING = 8  # out of another loop
_WORTH_SHARING = 16  # among several uses
_WORTH_STORING = 40  # to spare only the vectors of one result's lanes
_CHEAP_CALLS = ("floor", "ceil", "trunc", "round", "nearbyint", "fabs")
_DIVISIONS = (tirx.Div, tirx.Mod, tirx.FloorDiv, tirx.FloorMod)
_LEAVES = (Var, tirx.IntImm, tirx.FloatImm)


def with_tables(outputs: Sequence[te.Tensor], lanes: Sequence[Var]) -> list[te.Tensor]:
    def change(_: te.Tensor, op: te.ComputeOp) -> list[te.Tensor] | None:
        loops = (axis.var for axis in (*op.axis, *op.reduce_axis))
        lane = next((var for var in loops if any(map(var.same_as, lanes))), None)
        return None if lane is None else _Hoister(op, lane).results()

    return redeclared(outputs, change)


@dataclass(eq=False)
class _Part:
    """A distinct subexpression."""

    value: Expr
    operands: list["_Part"]
    loops: frozenset[Var]
    is_movable: bool  # whether it may be worked out everywhere, whatever guards it
    has_data: bool
    users: set["_Part"] = field(default_factory=set)


class _Hoister:
    def __init__(self, op: te.ComputeOp, lane: Var) -> None:
        self._op = op
        self._lane = lane
        self._prover = Prover(op)
        axes = [*op.axis, *op.reduce_axis]
        self._all_loops = {axis.var for axis in axes}
        self._axes = [axis for axis in axes if self._is_even(axis) and not axis.var.same_as(lane)]
        self._parts: dict[int, _Part] = {}
        self._number = Numbering()
        self._tables: dict[_Part, Expr] = {}
        self._cost = functools.cache(self._own_cost)

    def results(self) -> list[te.Tensor] | None:
        with_formulas(self._op, lambda formula: self._part(formula).value)
        op = with_formulas(self._op, self._over_tables)
        return results_of(op) if self._tables else None

    def _is_even(self, axis: tirx.IterVar) -> bool:
        bounds = axis.dom.min + axis.dom.extent
        return not nodes_in(bounds, Call) and self._all_loops.isdisjoint(nodes_in(bounds, Var))

    def _part(self, value: Expr) -> _Part:
        key = self._number(value)
        if key not in self._parts:
            operands = list(map(self._part, operands_of(value)))
            is_loop = isinstance(value, Var) and value in self._all_loops
            part = _Part(
                value,
                operands,
                frozenset([value] * is_loop).union(*(operand.loops for operand in operands)),
                self._is_movable(value) and all(operand.is_movable for operand in operands),
                is_read(value) or any(operand.has_data for operand in operands),
            )
            for operand in operands:
                operand.users.add(part)
            self._parts[key] = part
        return self._parts[key]

    def _is_movable(self, value: Expr) -> bool:
        if isinstance(value, Var):
            sizes = (size for source in self._op.input_tensors for size in source.shape)
            return any(map(value.same_as, (*(axis.var for axis in self._axes), *sizes)))
        if is_read(value):
            source, *at = value.args
            return all(
                self._prover.is_inside(i, n, (), in_all_loops=False)
                for i, n in zip(at, source.shape)
            )
        may_trap = isinstance(value, _DIVISIONS) and "int" in dtype_of(value)
        return not may_trap or isinstance(value.b, tirx.IntImm)

    def _own_cost(self, part: _Part) -> int:
        """With its operands' tables in place."""
        inner = (1 if self._is_table(operand) else self._cost(operand) for operand in part.operands)
        return _step_cost(part.value) + sum(inner)

    def _is_table(self, part: _Part) -> bool:
        if not (part.is_movable and part.has_data) or dtype_of(part.value) == "bool":
            return False
        more = {loop for user in part.users for loop in user.loops - part.loops}
        if more - {self._lane}:
            return self._cost(part) >= _WORTH_HOISTING
        if len(part.users) > 1:
            return self._cost(part) >= _WORTH_SHARING
        return bool(more) and self._cost(part) >= _WORTH_STORING

    def _over_tables(self, formula: Expr) -> Expr:
        def on_value(value: Any, mutator: Any) -> Any:
            if isinstance(value, (te.Tensor, tvm.ir.Op, *_LEAVES)):
                return value
            if not self._is_table(part := self._parts[self._number(value)]):
                return mutator.default_mutate(value)
            if part not in self._tables:
                self._tables[part] = self._table(part, mutator.default_mutate(value))
            return self._tables[part]

        return mutated(formula, [(Expr, on_value)])

    def _table(self, part: _Part, formula: Expr) -> Expr:
        """The read that replaces it."""
        axes = [axis for axis in self._axes if axis.var in part.loops]

        def element(*at: Expr) -> Expr:
            starts = (axis.dom.min.astype("int64") for axis in axes)
            return substituted(formula, bind_axes(axes, [i + s for i, s in zip(at, starts)]))

        table = stage([axis.dom.extent for axis in axes], element, "hoisted", Role.TABLE)
        return table(*(axis.var - axis.dom.min for axis in axes))


def _step_cost(value: Expr) -> int:
    if is_read(value):
        source = value.args[0]
        is_inlined = isinstance(source.op, te.ComputeOp) and not is_reduction(source)
        if not is_inlined or role_of(source) == Role.TABLE:
            return 1
        return sum(
            map(_step_cost, nodes_in(source.op.body[0], (Call, *_DIVISIONS, tirx.Add, tirx.Mul)))
        )
    if isinstance(value, Call) and not is_branch(value):
        return 1 if value.op.name.rpartition(".")[2] in _CHEAP_CALLS else _FUNCTION
    if isinstance(value, _DIVISIONS):
        return _DIVISION
    return int(not isinstance(value, _LEAVES))
