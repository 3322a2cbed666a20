"""Sums in float32 whose error does not grow with their length.

The totals take a run of terms at full speed. Between runs, their high digits move to a second
array, and what that addition rounds away stays behind, as in Kahan's summation.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass

from tvm import tirx
from tvm.ir import Expr

from schedules.kernel.code import Code, Variable
from topi_ext.language.sizes import Shape, Size, as_index, ceil_div, least
from topi_ext.scalars.arithmetic import like

# Equal terms all round the same way, and then about this many lose 1e-4 of their sum.
LONGEST_PLAIN_SUM = 4608
_RUN = 1024  # terms between carries, each of which costs as much as six

Slots = Callable[[], AbstractContextManager[Expr]]  # a loop over the places in an array of totals


def most_terms(code: Code, extents: Shape) -> int:
    """An upper bound, which is huge for a symbolic size."""
    bounds = (
        n if isinstance(n, int) else code.analyzer.const_int_bound(n).max_value for n in extents
    )
    return math.prod(bounds)


def is_long(code: Code, extents: Shape, dtype: str) -> bool:
    return dtype == "float32" and most_terms(code, extents) > LONGEST_PLAIN_SUM


@dataclass(frozen=True)
class PlainSum:
    """The loops over the terms of a sum."""

    code: Code

    def loop(self, extent: Size, inner: Shape = ()) -> AbstractContextManager[Expr]:
        """`inner` has the extents of the loops over terms within it."""
        return self.code.loop(extent)

    @contextmanager
    def loops(self, extents: Shape, inner: Shape = ()) -> Iterator[list[Expr]]:
        with ExitStack() as nest:
            yield [
                nest.enter_context(self.loop(extent, [*extents[axis + 1 :], *inner]))
                for axis, extent in enumerate(extents)
            ]


@dataclass(frozen=True)
class _CarriedSum(PlainSum):
    totals: tirx.Buffer
    high: tirx.Buffer
    slots: Slots
    pending: Variable  # terms since the last carry
    carries: Variable  # before the first, `high` is not even cleared: most sums turn out short

    @contextmanager
    def loop(self, extent: Size, inner: Shape = ()) -> Iterator[Expr]:
        """The innermost loop that may be too long is cut into runs."""
        code = self.code
        terms_per_step = most_terms(self.code, inner)
        if not terms_per_step <= LONGEST_PLAIN_SUM < most_terms(code, [extent, *inner]):
            with code.loop(extent) as step:
                yield step
            return
        steps_per_run = max(_RUN // terms_per_step, 1)
        with code.loop(ceil_div(extent, steps_per_run)) as run:
            with code.branch(self.pending.value >= _RUN):
                self._carry()
            steps = code.let(least(as_index(extent) - run * steps_per_run, steps_per_run))
            self.pending.set(self.pending.value + steps * terms_per_step)
            with code.loop(steps) as step:
                yield code.let(run * steps_per_run + step, extent)

    def _carry(self) -> None:
        code = self.code
        with code.branch(self.carries.value.equal(0)), self.slots() as slot:
            code.store(self.high, slot, tirx.const(0, "float32"))
        self.carries.set(self.carries.value + 1)
        with self.slots() as slot:
            low, high = code.load(self.totals, slot), code.load(self.high, slot)
            total = code.named(tirx.Add(high, low))
            rest = tirx.Add(tirx.Sub(high, total), low)
            is_finite = tirx.abs(total) < like(math.inf, total)
            code.store(self.totals, slot, tirx.Select(is_finite, rest, like(0, total)))
            code.store(self.high, slot, total)
        self.pending.set(as_index(0))


@contextmanager
def summing(code: Code, totals: tirx.Buffer, slots: Slots, extents: Shape) -> Iterator[PlainSum]:
    """Loops of these `extents` that add terms to `totals`, which are whole after the block."""
    if not is_long(code, extents, str(totals.dtype)):
        yield PlainSum(code)
        return
    high = code.allocate(int(totals.shape[0]), "float32")
    pending, carries = code.variable(0), code.variable(0)
    yield _CarriedSum(code, totals, high, slots, pending, carries)
    with code.branch(carries.value > 0), slots() as slot:
        code.store(totals, slot, tirx.Add(code.load(high, slot), code.load(totals, slot)))
