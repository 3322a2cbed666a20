"""A reduction whose every term counts for just one result, and so can be sent there."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Self

import tvm_ffi
from tvm import tirx
from tvm.ir import Expr

from schedules.kernel.access import uses
from schedules.kernel.nest import Nest
from schedules.patterns.reduction import Reduction
from topi_ext.language.expressions import over
from topi_ext.language.sizes import Shape, Size, same
from topi_ext.language.stage import Role, role_of
from topi_ext.tensor.reduction import REDUCERS


@dataclass(frozen=True)
class Scatter(Reduction):
    """Its terms are `Select(each place == the result's index, value, identity)`."""

    places: dict[int, Expr]  # for each indexed axis, where along it a term goes

    @classmethod
    def match(cls, nest: Nest) -> Self | None:
        if role_of(nest.stage) != Role.SCATTER or not nest.is_reduction or not nest.owns_memory:
            return None
        reduction = Reduction(nest)
        op = nest.stage.op
        choice = op.body[0].source[0]
        if not reduction.is_plain or not isinstance(choice, tirx.Select):
            return None
        places = _places(choice.condition, [axis.var for axis in op.axis])
        if places is None or not _is_same(choice.false_value, reduction.identity):
            return None
        indexed = [op.axis[axis].var for axis in places]
        parts = [choice.true_value, *places.values(), *(k.dom.extent for k in op.reduce_axis)]
        if any(uses(part, indexed) for part in parts):
            return None
        return cls(nest, places) if all(same(k.dom.min, 0) for k in op.reduce_axis) else None

    @property
    def function(self) -> str | None:
        """Which of `REDUCERS` combines the terms, if any."""
        for name, reducer in REDUCERS.items():
            if _is_same(reducer(self.identity, axis=over(1)).combiner, self._reduce.combiner):
                return name
        return None

    @property
    def independent_shape(self) -> list[Size]:
        """Terms that differ along these axes never meet, so threads may share them."""
        return [1 if axis in self.places else size for axis, size in enumerate(self.nest.shape)]

    def destination(self, at: Shape, k: Shape) -> list[Expr]:
        """The index that a term goes to. `at` gives only the axes that are not indexed."""
        index = list(at)
        for axis, place in self.places.items():
            index[axis] = self._evaluate(place, at, k)
        return index

    @contextmanager
    def landing(self, at: Shape, k: Shape) -> Iterator[list[Expr]]:
        """A block that runs if a term lands inside the result, and where it does."""
        code = self.nest.kernel.code
        index = self.destination(at, k)
        tests = [tirx.const(True, "bool")]
        for axis in self.places:
            index[axis] = code.let(index[axis])
            tests += [index[axis] >= 0, index[axis] < self.nest.shape[axis]]
        with code.when(tirx.all(*tests)):
            yield index

    @functools.cached_property
    def _reduce(self) -> tirx.Reduce:
        """The choice between each term and nothing is taken as the reduction's condition."""
        body = self.nest.stage.op.body[0]
        (choice,) = body.source
        return tirx.Reduce(body.combiner, [choice.true_value], body.axis, choice.condition, 0)


def _places(condition: Expr, axes: list[tirx.Var]) -> dict[int, Expr] | None:
    """The axes and places of `True and place == axis and ...`, if `condition` is that."""
    if not isinstance(condition, tirx.And):
        return {} if _is_same(condition, tirx.const(True, "bool")) else None
    earlier = _places(condition.a, axes)
    test = condition.b
    if earlier is None or not isinstance(test, tirx.EQ):
        return None
    axis = next((axis for axis, var in enumerate(axes) if test.b.same_as(var)), None)
    return None if axis is None or axis in earlier else earlier | {axis: test.a}


def _is_same(a: Expr | tirx.CommReducer, b: Expr | tirx.CommReducer) -> bool:
    return type(a) is type(b) and bool(tvm_ffi.structural_equal(a, b))
