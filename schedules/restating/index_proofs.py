"""What can be proved of an index, from its loops and the conditions around it."""

import contextlib
from collections.abc import Iterator, Sequence

import numpy as np
import tvm
from tvm import te, tirx
from tvm.ir import Expr, Range, Var

from schedules.kernel.access import uses
from schedules.kernel.code import nodes_in, substituted
from schedules.kernel.inlining import bind_axes, is_branch
from schedules.kernel.nest import is_reduction
from schedules.restating.subexpressions import Numbering
from topi_ext.language.expressions import dtype_of, is_read
from topi_ext.language.sizes import as_index

_ARITHMETIC = (tirx.FloorDiv, tirx.FloorMod, tirx.Min, tirx.Max)
_DIVISIONS = (tirx.FloorDiv, tirx.FloorMod)
_COMPARISONS = (tirx.LT, tirx.LE, tirx.GT, tirx.GE, tirx.EQ, tirx.NE)
_OPPOSITES = {tirx.LT: tirx.GE, tirx.GE: tirx.LT, tirx.GT: tirx.LE, tirx.LE: tirx.GT}
_INDEX_TYPES = ("int32", "int64")
_ONE = as_index(1)
_RING = (tirx.Add, tirx.Sub, tirx.Mul)  # these may wrap around on the way, and still end right
_SIZES = tvm.sym.ConstIntBound(0, 2**31)


class Prover:
    """For one stage. It reasons in int64, with an unknown for each integer that data decides."""

    def __init__(self, op: te.ComputeOp) -> None:
        self._analyzer = tvm.sym.Analyzer()
        self._names: dict[Var, Var] = {}
        self._unknowns: dict[int, Var] = {}
        self._number = Numbering()
        self._loops: dict[Var, tuple[Expr, Expr]] = {}
        self._facts: list[Expr] = []  # of the proof in hand: none is negative
        self._wrapped: set[int] = set()  # its expressions that data may make overflow
        for size in (size for source in op.input_tensors for size in source.shape):
            if isinstance(size, Var) and not self._analyzer.const_int_bound_is_bound(size):
                self._analyzer.update(size, _SIZES)
        for axis in (*op.axis, *op.reduce_axis):
            start, extent = self._plain(axis.dom.min), self._plain(axis.dom.extent)
            self._names[axis.var] = var = Var(axis.var.name, "int64")
            self._loops[var] = start, extent
            self._analyzer.bind(var, Range.from_min_extent(start, extent))

    def is_inside(
        self, index: Expr, size: Expr, conditions: Sequence[Expr], in_all_loops: bool = True
    ) -> bool:
        """Unless it is read `in_all_loops`, one that it does not use may well be empty."""
        self._wrapped = set()
        tests = [part for test in conditions for part in _conjuncts(self._plain(test))]
        index, size = self._plain(index, may_wrap=True), self._plain(size)
        self._facts = [
            fact
            for var, (start, extent) in self._loops.items()
            if in_all_loops or uses(index, [var])
            for fact in (extent - 1, start + extent - 1 - var)
        ]
        ends = (as_index(0), index), (index, size - 1)
        return all(self._is_ordered(*pair, tests) for pair in ends)

    def extremes(self, index: Expr) -> tuple[Expr, Expr] | None:
        """Its least and greatest values, if it is linear in the loops and free of data."""
        index = self._plain(index)
        loops = list(self._loops)
        *slopes, low = tvm.sym.detect_linear_equation(index, loops) or [None]
        unknowns = list(self._unknowns.values())
        parts = [index, *(part for loop in self._loops.values() for part in loop)]
        if low is None or any(uses(part, unknowns) for part in parts):
            return None
        high = low
        for slope, (start, extent) in zip(slopes, self._loops.values(), strict=True):
            if uses(start + extent, loops):
                return None
            ends = slope * start, slope * (start + extent - 1)
            low, high = low + te.min(*ends), high + te.max(*ends)
        return low, high

    def _is_ordered(self, low: Expr, high: Expr, tests: Sequence[Expr]) -> bool:
        """Whether low <= high. TVM's analysis gives up on clamps with symbolic bounds."""
        for side, one_of, both in ((low, tirx.Min, tirx.Max), (high, tirx.Max, tirx.Min)):

            def holds(part: Expr, *more: Expr, is_low: bool = side is low) -> bool:
                pair = (part, high) if is_low else (low, part)
                return self._is_ordered(*pair, [*tests, *(c for m in more for c in _conjuncts(m))])

            if isinstance(side, both):
                return holds(side.a) and holds(side.b)
            if isinstance(side, one_of) and (holds(side.a) or holds(side.b)):
                return True
            if isinstance(side, tirx.Select):
                test = side.condition
                return holds(side.true_value, test) and holds(side.false_value, tirx.Not(test))
            is_wrapped = isinstance(side, tirx.FloorMod) and self._is_ordered(_ONE, side.b, tests)
            if is_wrapped and holds(side.b - 1 if side is low else as_index(0)):
                return True
        room = high - low
        facts = [as_index(0), *self._facts, *(fact for test in tests for fact in _margins(test))]
        if any(self._analyzer.can_prove(room - fact >= 0) for fact in facts):
            return True
        with contextlib.ExitStack() as scopes:
            for test in tests:
                scopes.enter_context(self._analyzer.constraint_scope(test))
            return bool(self._analyzer.can_prove(room >= 0))

    def _plain(self, value: Expr, may_wrap: bool = False) -> Expr:
        """It `may_wrap` where only its low 64 bits count."""
        dtype = dtype_of(value)
        if isinstance(value, tirx.IntImm):
            return value if dtype == "bool" else as_index(int(value))
        if dtype == "bool":
            return self._plain_test(value)
        if isinstance(value, Var):
            return self._names[value] if value in self._names else self._size(value)
        if isinstance(value, tirx.Cast) and self._keeps_its_value(value):
            return self._plain(value.value)
        if isinstance(value, _RING) and dtype in _INDEX_TYPES:
            return self._sum_or_product(value, may_wrap and dtype == "int64")
        if isinstance(value, _ARITHMETIC) and dtype in _INDEX_TYPES and not _may_trap(value):
            return type(value)(self._plain(value.a), self._plain(value.b))
        if isinstance(value, tirx.Select):
            parts = value.condition, value.true_value, value.false_value
            return tirx.Select(*map(self._plain, parts))
        if is_branch(value):
            return tirx.Select(*map(self._plain, value.args))
        if is_read(value) and _is_formula(source := value.args[0]):
            formula = source.op.body[source.value_index]
            if not nodes_in(formula, tirx.Let):
                return self._plain(substituted(formula, bind_axes(source.op.axis, value.args[1:])))
        return self._unknown(value, "int64")

    def _sum_or_product(self, value: Expr, may_wrap: bool) -> Expr:
        if self._number(value) not in self._wrapped:
            exact = type(value)(self._plain(value.a, may_wrap), self._plain(value.b, may_wrap))
            if may_wrap or self._fits(exact, dtype_of(value)):
                return exact
        self._wrapped.add(self._number(value))
        return self._unknown(value, "int64")

    def _fits(self, value: Expr, dtype: str) -> bool:
        if not uses(value, list(self._unknowns.values())):
            return True
        bound, most = self._analyzer.const_int_bound(value), np.iinfo(dtype).max
        return bool(-most < bound.min_value and bound.max_value < most)

    def _plain_test(self, test: Expr) -> Expr:
        if isinstance(test, tirx.And | tirx.Or):
            return type(test)(self._plain(test.a), self._plain(test.b))
        if isinstance(test, tirx.Not):
            return tirx.Not(self._plain(test.a))
        if isinstance(test, _COMPARISONS) and dtype_of(test.a) in _INDEX_TYPES:
            return type(test)(self._plain(test.a), self._plain(test.b))
        return self._unknown(test, "bool")

    def _keeps_its_value(self, cast: tirx.Cast) -> bool:
        source = dtype_of(cast.value)
        if dtype_of(cast) not in _INDEX_TYPES or source not in (*_INDEX_TYPES, "uint8"):
            return False
        return source != "int64" or self._fits(self._plain(cast.value), dtype_of(cast))

    def _size(self, var: Var) -> Expr:
        return var if dtype_of(var) == "int64" else self._unknown(var, "int64")

    def _unknown(self, value: Expr, dtype: str) -> Var:
        key = self._number(value)
        if key not in self._unknowns:
            self._unknowns[key] = Var("unknown", dtype)
            if dtype_of(value) in ("uint8", "int32"):
                limits = np.iinfo(dtype_of(value))
                self._analyzer.update(
                    self._unknowns[key], tvm.sym.ConstIntBound(limits.min, limits.max)
                )
        return self._unknowns[key]


def _is_formula(tensor: te.Tensor) -> bool:
    return isinstance(tensor.op, te.ComputeOp) and not is_reduction(tensor)


def _may_trap(value: Expr) -> bool:
    return isinstance(value, _DIVISIONS) and isinstance(value.b, tirx.IntImm) and not value.b.value


def _conjuncts(test: Expr, holds: bool = True) -> Iterator[Expr]:
    if isinstance(test, tirx.Not):
        yield from _conjuncts(test.a, not holds)
    elif isinstance(test, tirx.And if holds else tirx.Or):
        yield from _conjuncts(test.a, holds)
        yield from _conjuncts(test.b, holds)
    elif holds:
        yield test
    elif opposite := _OPPOSITES.get(type(test)):
        yield opposite(test.a, test.b)


def _margins(test: Expr) -> list[Expr]:
    """What a comparison shows not to be negative."""
    if not isinstance(test, _COMPARISONS) or isinstance(test, tirx.NE):
        return []
    if isinstance(test, tirx.EQ):
        return [test.a - test.b, test.b - test.a]
    low, high = (test.a, test.b) if isinstance(test, tirx.LT | tirx.LE) else (test.b, test.a)
    return [high - low - int(isinstance(test, tirx.LT | tirx.GT))]
