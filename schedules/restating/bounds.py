"""No read of a user's formula goes out of bounds.

Each index is proved to be inside, or becomes a condition on the sizes, or else is clamped while a
status looks for one that was outside.
"""

from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from tvm import te, tirx
from tvm.ir import Call, Expr, Var

from schedules.kernel.access import uses
from schedules.kernel.code import mutated, nodes_in, substituted
from schedules.kernel.inlining import bind_axes, is_branch
from schedules.restating.index_proofs import Prover
from schedules.restating.redeclaring import (
    redeclared,
    reductions,
    results_of,
    with_parts,
    with_range,
)
from topi_ext.language.expressions import dtype_of, is_read, let
from topi_ext.language.faults import first_fault
from topi_ext.language.requirements import Requirement, require
from topi_ext.language.sizes import as_index, shape_of, shape_text, unravel, volume
from topi_ext.language.stage import Key, key_of, stage
from topi_ext.tensor.movement import is_permutation

_DIVISIONS = (tirx.Div, tirx.Mod, tirx.FloorDiv, tirx.FloorMod)
_NONE = as_index(int(np.iinfo("int64").min))  # in place of an index that is outside


@dataclass
class Checked:
    outputs: list[te.Tensor] = field(default_factory=list)
    statuses: list[te.Tensor] = field(default_factory=list)
    requires: list[Requirement] = field(default_factory=list)

    def reporting(self) -> list[te.Tensor]:
        """The outputs, with the checks under them, where a kernel's plan looks for those."""
        if not self.statuses and not self.requires:
            return self.outputs

        def checked(output: te.Tensor) -> te.Tensor:
            def element(*at: Expr) -> Expr:
                return let([status(0) for status in self.statuses], lambda *_: output(*at))

            return stage(output.shape, element, "checked", requires=self.requires)

        return list(map(checked, self.outputs))


def with_checked_reads(
    outputs: Sequence[te.Tensor], operator: str, inputs: Mapping[Key, str], trusted: Container[Key]
) -> Checked:
    """`inputs` has their names, for the messages. The `trusted` stages are our own."""
    checked = Checked()

    def change(old: te.Tensor, op: te.ComputeOp) -> list[te.Tensor] | None:
        if key_of(old) in trusted:
            return None
        return _Reads(op, operator, inputs, checked).made_safe()

    checked.outputs = redeclared(outputs, change)
    return checked


@dataclass(frozen=True)
class _Guard:
    test: Expr
    is_branch: bool  # a `Select` works out both its arms, so it keeps no read from happening


class _Reads:
    """Those of one stage."""

    def __init__(
        self, op: te.ComputeOp, operator: str, inputs: Mapping[Key, str], checked: Checked
    ) -> None:
        self._op = op
        self._operator = operator
        self._inputs = inputs
        self._checked = checked
        self._prover = Prover(op)
        self._guards: list[_Guard] = []
        self._lets: dict[Var, Expr] = {}
        self._axes = list(op.reduce_axis)
        self._outside: dict[str, list[Expr]] = {}  # by what its message says
        self._is_changed = False
        self._in_all_loops = not op.reduce_axis  # a sum's bounds are read even if it has no terms

    def made_safe(self) -> list[te.Tensor] | None:
        body = self._op.body[0]
        if isinstance(body, tirx.Reduce):
            self._axes = [
                with_range(k, *map(self._safe, (k.dom.min, k.dom.extent))) for k in body.axis
            ]
            starts = list(map(self._safe, body.init))
            self._in_all_loops = True
            condition = self._safe(body.condition)
            with self._guarded(condition, is_branch=True):
                terms = list(map(self._safe, body.source))
            bodies = reductions(body, self._axes, condition, terms, starts)
        else:
            bodies = list(map(self._safe, self._op.body))
        self._checked.statuses += [self._status(*found) for found in self._outside.items()]
        return results_of(with_parts(self._op, body=bodies)) if self._is_changed else None

    def _safe(self, formula: Expr) -> Expr:
        def on_call(call: Call, mutator: Any) -> Expr:
            if is_read(call):
                source, *at = call.args
                sizes = zip(at, source.shape, strict=True)
                return source(*(self._index(source, mutator.mutate(i), n) for i, n in sizes))
            if is_branch(call):
                return tirx.if_then_else(*self._arms(call.args, mutator, is_branch=True))
            return mutator.default_mutate(call)

        def on_select(select: tirx.Select, mutator: Any) -> Expr:
            parts = select.condition, select.true_value, select.false_value
            return tirx.Select(*self._arms(parts, mutator, is_branch=False))

        def on_let(named: tirx.Let, mutator: Any) -> Expr:
            value = mutator.mutate(named.value)
            self._lets[named.var] = self._closed(value)
            return tirx.Let(named.var, value, mutator.mutate(named.body))

        def on_division(division: Expr, mutator: Any) -> Expr:
            a, b = mutator.mutate(division.a), mutator.mutate(division.b)
            return type(division)(a, self._divisor(a, b) if "int" in dtype_of(b) else b)

        rewrites = [(Call, on_call), (tirx.Select, on_select), (tirx.Let, on_let)]
        return mutated(formula, [*rewrites, (_DIVISIONS, on_division)])

    def _is_inside(self, index: Expr, size: Expr, conditions: Sequence[Expr]) -> bool:
        return self._prover.is_inside(index, size, conditions, self._in_all_loops)

    def _divisor(self, dividend: Expr, divisor: Expr) -> Expr:
        """1 in place of those at which a CPU traps."""
        closed = self._closed(divisor)
        branches = [guard.test for guard in self._guards if guard.is_branch]
        is_number = isinstance(divisor, tirx.IntImm) and divisor.value not in (0, -1)
        if is_number or self._is_inside(as_index(0), as_index(closed), branches):
            return divisor
        loops = [axis.var for axis in (*self._op.axis, *self._op.reduce_axis)]
        if not self._guards and _is_of_sizes(closed, loops) and isinstance(closed, Var):
            self._require(closed > 0, "divides by a size of 0")
            return divisor
        self._is_changed = True
        zero, one = (tirx.const(n, dtype_of(divisor)) for n in (0, 1))
        is_zero = tirx.Select(closed.equal(zero), as_index(0), _NONE)
        self._outside.setdefault("divides an integer by 0", []).append(self._where_guarded(is_zero))
        traps = divisor.equal(zero)
        if least := np.iinfo(dtype_of(divisor)).min:
            traps |= te.all(dividend.equal(tirx.const(least, dtype_of(divisor))), divisor.equal(-1))
        return tirx.Select(traps, one, divisor)

    def _arms(self, choice: Sequence[Expr], mutator: Any, is_branch: bool) -> list[Expr]:
        test, yes, no = choice
        parts = [test := mutator.mutate(test)]
        for arm, holds in ((yes, test), (no, tirx.Not(test))):
            with self._guarded(holds, is_branch):
                parts.append(mutator.mutate(arm))
        return parts

    @contextmanager
    def _guarded(self, test: Expr, is_branch: bool) -> Iterator[None]:
        outer = self._guards
        if not (isinstance(test, tirx.IntImm) and test.value):
            self._guards = [*outer, _Guard(self._closed(test), is_branch)]
        yield
        self._guards = outer

    def _closed(self, value: Expr) -> Expr:
        return substituted(value, self._lets) if self._lets else value

    def _index(self, source: te.Tensor, index: Expr, size: Expr) -> Expr:
        """`index` itself if it is never outside, and else clamped."""
        closed, is_inside = self._closed(index), self._is_inside
        branches = [guard.test for guard in self._guards if guard.is_branch]
        if is_inside(closed, size, branches):
            return index
        name = self._name_of(source)
        has_elements = as_index(size) > 0
        if is_inside(closed, size, [*branches, has_elements]):
            self._require(has_elements, f"reads {name}, which is empty")
            return index
        if not self._guards and (ends := self._prover.extremes(closed)):
            low, high = ends
            message = f"reads {name} out of bounds, since its shape is {shape_text(source.shape)}"
            self._require(te.all(low >= 0, high < size), message)
            return index
        self._is_changed = True
        self._require(has_elements, f"reads {name}, which is empty")
        if not is_inside(closed, size, [*(guard.test for guard in self._guards), has_elements]):
            found = self._if_outside(as_index(closed), size)
            self._outside.setdefault(f"reads {name} out of bounds", []).append(found)
        return te.max(te.min(as_index(index), as_index(size) - 1), 0)

    def _require(self, condition: Expr, message: str) -> None:
        """Unless the stage has nothing to work out."""
        axes = [*self._op.axis, *(self._op.reduce_axis if self._in_all_loops else ())]
        loops = [axis.var for axis in axes]
        extents = (k.dom.extent for k in axes if _is_of_sizes(k.dom.extent, loops))
        is_idle = [as_index(extent) <= 0 for extent in extents]
        self._checked.requires += require(
            te.any(condition, *is_idle), f"{self._operator} {message}"
        )

    def _if_outside(self, index: Expr, size: Expr) -> Expr:
        is_outside = te.any(index < 0, index >= as_index(size))
        return self._where_guarded(tirx.Select(is_outside, te.max(index, _NONE + 1), _NONE))

    def _where_guarded(self, found: Expr) -> Expr:
        for guard in reversed(self._guards):
            found = tirx.if_then_else(guard.test, found, _NONE)
        return found

    def _status(self, fault: str, indices: Sequence[Expr]) -> te.Tensor:
        """It runs over only the axes that the indices depend on, so seldom over the channels."""
        found = indices[0]
        for index in indices[1:]:
            found = te.max(found, index)
        terms: list[tirx.IterVar] = []
        needed = [found]
        for k in reversed(self._axes):
            if any(uses(part, [k.var]) for part in needed) or not isinstance(
                k.dom.extent, tirx.IntImm
            ):
                terms.insert(0, k)
                needed += [k.dom.min, k.dom.extent]
        axes = [a for a in self._op.axis if any(uses(part, [a.var]) for part in needed)]
        others = [as_index(axis.dom.extent) > 0 for axis in self._op.axis]

        def greatest(*at: Expr) -> Expr:
            names = bind_axes(axes, at)
            own = []
            for k in terms:
                start, extent = (as_index(substituted(x, names)) for x in (k.dom.min, k.dom.extent))
                own.append(te.reduce_axis((as_index(0), extent)))
                names |= bind_axes([k], [start + own[-1].var])
            index = substituted(found, names)
            return te.max(index, axis=own) if own else index

        outside = stage([axis.dom.extent for axis in axes], greatest, "outside")
        shape = shape_of(outside)

        def index_at(position: Expr) -> Expr:
            return outside(*unravel(position, shape))

        def is_bad(position: Expr) -> Expr:
            return te.all(index_at(position) > _NONE, *others)

        text = f"{self._operator} {fault}".replace("{", "{{").replace("}", "}}")
        return first_fault(
            volume(shape),
            is_bad,
            index_at,
            text + ", at the index {value}" * fault.startswith("reads"),
        )

    def _name_of(self, source: te.Tensor) -> str:
        if key_of(source) not in self._inputs and is_permutation(source):
            (source,) = source.op.input_tensors
        if name := self._inputs.get(key_of(source)):
            return f"its input {name!r}"
        return f"its stage {source.op.name!r}"


def _is_of_sizes(extent: Expr, loops: list[Var]) -> bool:
    return not uses(extent, loops) and not any(map(is_read, nodes_in(extent, Call)))
