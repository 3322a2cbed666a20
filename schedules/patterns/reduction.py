"""A reduction stage taken apart, for rules that place its accumulators and loops."""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from typing import NamedTuple
from weakref import WeakKeyDictionary

import tvm_ffi
from tvm import tirx
from tvm.ir import Expr, TensorLoad, Var

from schedules.kernel.access import is_contiguous, uses
from schedules.kernel.code import nodes_in, substituted
from schedules.kernel.inlining import bind_axes, bound, is_branch
from schedules.kernel.long_sums import PlainSum, Slots, is_long, summing
from schedules.kernel.nest import Nest
from topi_ext.language.expressions import dtype_of
from topi_ext.language.sizes import Shape, Size, as_index, is_one, simplified
from topi_ext.tensor.movement import replaced

Accumulators = Sequence[tirx.Buffer]  # one for each value that the reduction carries


class Sample(NamedTuple):
    at: list[Expr]
    k: list[Expr]
    extents: list[Size]
    term: Expr


_samples = WeakKeyDictionary[Nest, Sample]()  # one rule after another asks for the same


@dataclass(frozen=True)
class Reduction:
    nest: Nest

    @property
    def is_plain(self) -> bool:
        """Whether it carries one value, takes every term, and starts from its identity."""
        condition = self._reduce.condition
        takes_all = isinstance(condition, tirx.IntImm) and bool(condition.value)
        return len(self._reduce.source) == 1 and takes_all and not self._reduce.init

    @property
    def identity(self) -> Expr:
        return self._reduce.combiner.identity_element[0]

    @property
    def sample(self) -> Sample:
        """Some result's first value at some term, to find out how it reads memory."""
        if self.nest not in _samples:
            _samples[self.nest] = self._new_sample()
        return _samples[self.nest]

    def _new_sample(self) -> Sample:
        code = self.nest.kernel.code
        at = [code.index(size) for size in self.nest.shape]
        k = list[Expr]()
        extents = list[Size]()
        for axis in self._reduce.axis:
            extents.append(simplified(self._evaluate(axis.dom.extent, at, k)))
            k.append(code.index(extents[-1]))
        return Sample(at, k, extents, self.terms(at, k)[0])

    def is_data_dependent(self) -> bool:
        """Whether data decides where it reads, as boxes do."""
        indices = (load.indices[0] for load in nodes_in(self.sample.term, TensorLoad))
        return any(nodes_in(index, (TensorLoad, tirx.Let, tirx.Cast)) for index in indices)

    def is_even_along(self, axes: Iterable[int]) -> bool:
        """Whether all results along these axes have as many terms."""
        names = [self.sample.at[axis] for axis in axes]
        extents = self.sample.extents
        return not any(uses(as_index(extent), names) for extent in extents)

    @functools.cached_property
    def is_long_sum(self) -> bool:
        """Where data decides the length, as in RoI Align, PyTorch adds term by term too."""
        combiner = self._reduce.combiner
        extents = self.sample.extents
        if len(combiner.result) > 1 or not isinstance(total := combiner.result[0], tirx.Add):
            return False
        if not all(isinstance(operand, Var) for operand in (total.a, total.b)):
            return False
        return is_long(self.nest.kernel.code, extents, dtype_of(total)) and not any(
            nodes_in(as_index(extent), TensorLoad) for extent in extents
        )

    def summing(
        self, totals: Accumulators, slots: Slots, extents: Shape
    ) -> AbstractContextManager[PlainSum]:
        """Loops of these `extents` that combine terms into `totals`."""
        code = self.nest.kernel.code
        if self.is_long_sum:
            return summing(code, totals[0], slots, extents)
        return nullcontext(PlainSum(code))

    def lane_axis(self) -> int | None:
        """The innermost static axis along which neighbouring results read neighbouring elements."""
        for axis, size in reversed(list(enumerate(self.nest.shape))):
            is_wide = self.is_plain and isinstance(size, int) and size > 1
            if (
                is_wide
                and self.is_even_along([axis])
                and is_contiguous(self.sample.term, self.sample.at[axis])
            ):
                return axis
        return None

    def term_axis(self) -> int | None:
        """The innermost reduction axis, if neighbouring terms read neighbouring elements."""
        _, k, extents, term = self.sample
        axis = max(
            (axis for axis, extent in enumerate(extents) if not is_one(extent)), default=None
        )
        return axis if self.is_plain and axis is not None and is_contiguous(term, k[axis]) else None

    def extents(self, at: Shape) -> list[Size]:
        """The length of each reduction axis for the result at `at`. It may depend on data."""
        return [simplified(self._evaluate(k.dom.extent, at)) for k in self._reduce.axis]

    @contextmanager
    def term_loops(
        self, at: Shape, given: Mapping[int, Expr] | None = None, terms: PlainSum | None = None
    ) -> Iterator[Shape]:
        """Loops over the reduction axes not `given`. An extent may depend on those before it."""
        k: list[Expr] = []
        terms = terms or PlainSum(self.nest.kernel.code)
        with ExitStack() as nest:
            for number, axis in enumerate(self._reduce.axis):
                if given and number in given:
                    k.append(given[number])
                else:
                    extent = self._evaluate(axis.dom.extent, at, k)
                    inner = self.sample.extents[number + 1 :]
                    k.append(nest.enter_context(terms.loop(simplified(extent), inner)))
            yield k

    def terms(self, at: Shape, k: Shape) -> list[Expr]:
        return [self._evaluate(source, at, k) for source in self._reduce.source]

    def allocate(self, size: int, scope: str = "local") -> Accumulators:
        code = self.nest.kernel.code
        return [code.allocate(size, dtype_of(source), scope) for source in self._reduce.source]

    def reset(self, totals: Accumulators, slot: Size, at: Shape) -> None:
        starts = self._reduce.init or self._reduce.combiner.identity_element
        for total, start in zip(totals, starts, strict=True):
            self.nest.kernel.code.store(total, slot, self._evaluate(start, at))

    def add_term(self, totals: Accumulators, slot: Size, at: Shape, k: Shape) -> None:
        condition, terms = self.guarded_terms(at, k)
        with self.nest.kernel.code.branch(condition):
            self.combine(totals, slot, terms)

    def guarded_terms(self, at: Shape, k: Shape) -> tuple[Expr, list[Expr]]:
        """Whether the terms count, and their values if they do."""
        condition = self._evaluate(self._reduce.condition, at, k)
        terms = self.terms(at, k)
        return self._without_identity(terms[0], condition) if self.is_plain else (condition, terms)

    def _without_identity(self, term: Expr, always: Expr) -> tuple[Expr, list[Expr]]:
        """Skipping a term costs fewer registers than choosing between it and, say, zero."""
        identity = self.identity
        if isinstance(term, tirx.Let):
            condition, (body,) = self._without_identity(term.body, always)
            if not condition.same_as(always):
                return substituted(condition, {term.var: term.value}), [
                    bound(term.var, term.value, body)
                ]
        if is_branch(term) and tvm_ffi.structural_equal(term.args[2], identity):
            return term.args[0], [term.args[1]]
        return always, [term]

    def combine(self, totals: Accumulators, slot: Size, values: Sequence[Expr]) -> None:
        kernel = self.nest.kernel
        combiner = self._reduce.combiner
        names = [tirx.Var("term", value.ty) for value in values]
        known = dict(zip(combiner.rhs, names, strict=True))
        known |= {a: kernel.code.load(t, slot) for a, t in zip(combiner.lhs, totals, strict=True)}
        results = [kernel.evaluate(result, known) for result in combiner.result]
        if len(totals) == 1:  # one statement, which can be vectorised
            kernel.code.store(totals[0], slot, bound(names[0], values[0], results[0]))
            return
        news = [tirx.Var("total", result.ty) for result in results]
        for name, value in zip([*names, *news], [*values, *results], strict=True):
            kernel.code.add(tirx.Bind(name, value))
        for total, new in zip(totals, news, strict=True):
            kernel.code.store(total, slot, new)

    def result(self, totals: Accumulators, slot: Size) -> Expr:
        return self.nest.kernel.code.load(totals[self.nest.stage.value_index], slot)

    def finish(self, totals: Accumulators, slot: Size, at: Shape) -> None:
        self.nest.store(at, self.result(totals, slot))

    def write_serial(self, at: Shape) -> None:
        """The result at `at`, one term after another."""
        code = self.nest.kernel.code
        totals = self.allocate(1)
        self.reset(totals, 0, at)
        with (
            self.summing(totals, lambda: code.unrolled(1), self.sample.extents) as terms,
            self.term_loops(at, terms=terms) as k,
        ):
            self.add_term(totals, 0, at, k)
        self.finish(totals, 0, at)

    def side_by_side(
        self,
        first: Shape,
        axis: int,
        count: int,
        each: Callable[[int], AbstractContextManager[Expr]],
        store: Callable[[Shape, Expr, Expr], None],
        apart: int = 1,
        most_unrolled: int = 0,
    ) -> None:
        """`store(index, slot, result)` for `count` results along `axis`, which share their loops.

        `each` is the kind of loop that runs over them: vector lanes, say.
        """
        code = self.nest.kernel.code
        totals = self.allocate(count)

        def index(slot: Expr) -> Shape:
            return replaced(first, axis, first[axis] + slot * apart)

        with each(count) as slot:
            self.reset(totals, slot, first)
        extents = self.extents(first)
        with (
            self.summing(totals, lambda: each(count), extents) as terms,
            terms.loops(extents) if self.is_long_sum else code.loops(extents, most_unrolled) as k,
            each(count) as slot,
        ):
            self.add_term(totals, slot, index(slot), k)
        with each(count) as slot:
            store(index(slot), slot, self.result(totals, slot))

    @functools.cached_property
    def _reduce(self) -> tirx.Reduce:
        return self.nest.stage.op.body[0]

    def _evaluate(self, expr: Expr, at: Shape, k: Shape = ()) -> Expr:
        kernel = self.nest.kernel
        names = bind_axes(self.nest.stage.op.axis, at)
        for axis, step in zip(self._reduce.axis, k, strict=False):
            names |= bind_axes(
                [axis], [kernel.evaluate(axis.dom.min, names).astype("int64") + step]
            )
        return kernel.evaluate(expr, names)
