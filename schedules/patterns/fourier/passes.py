"""Stockham's passes, which leave a transform in its natural order."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Protocol

from tvm import te, tirx
from tvm.ir import Expr

from schedules.kernel.writer import Kernel
from schedules.patterns.fourier.lines import Lines
from schedules.patterns.fourier.plan import EVEN_RADICES, LARGEST_RADIX, Plan
from schedules.patterns.fourier.roots import Roots
from schedules.patterns.fourier.values import Complex, Lanes, Table
from topi_ext.language.sizes import Size, as_index, is_one

_LARGEST_UNROLLED = 16  # the code of an odd butterfly grows with the square of its radix
_USUAL_RADICES = (3, 5, *EVEN_RADICES)  # a dynamic length has unrolled code for these


class AnyPasses(Protocol):
    def prepare(self, line: Lines, plan: Plan) -> None:
        """Write the tables, once."""

    def write(self, lines: Lines, plan: Plan, /, has_any_radix: bool = True) -> None:
        """The forward transform of each line, of the plan's length."""


class Passes:
    """Each goes over whole lines, of up to `longest` numbers."""

    def __init__(self, kernel: Kernel, longest: Size, dtype: str) -> None:
        self._roots = Roots(kernel, longest, dtype)

    def prepare(self, line: Lines, plan: Plan) -> None:
        self._roots.write(line, plan.length, plan.length)

    def write(self, lines: Lines, plan: Plan, has_any_radix: bool = True) -> None:
        _write_passes(lines, plan, self._roots.table, has_any_radix)


def _write_passes(lines: Lines, plan: Plan, roots: Table, has_any_radix: bool) -> None:
    code = lines.code
    if isinstance(plan.radices, list):
        for done, radix in enumerate(plan.radices):
            run = math.prod(plan.radices[:done])
            own = _Pass(lines, roots, radix, run, plan.length // (run * radix))
            own.write()
            if not own.is_in_place:
                lines.swap()
        return
    done_so_far = code.variable(1)
    with code.loop(code.named(code.load(plan.radices, 1))) as step:
        lines.refresh()
        found = code.named(code.load(plan.radices, 2 + step))
        run = code.named(done_so_far.value)
        rows = code.named(tirx.truncdiv(plan.length, run * found))
        for radix in _USUAL_RADICES:
            with code.branch(found.equal(radix)):
                _Pass(lines, roots, radix, run, rows).write()
        if has_any_radix:
            with code.branch(te.all(*(tirx.NE(found, as_index(r)) for r in _USUAL_RADICES))):
                _Pass(lines, roots, found, run, rows).write()
        done_so_far.set(run * found)
        lines.swap()
    lines.refresh()


class _Pass:
    """From `run` interleaved transforms of `radix * rows` points to `radix * run` of `rows`."""

    def __init__(self, lines: Lines, roots: Table, radix: Size, run: Size, rows: Size) -> None:
        self._lines = lines
        self._roots = roots
        self._radix = radix
        self._run = run
        self._rows = rows
        # The last pass writes where it reads, which is safe if no step is repeated.
        self.is_in_place = is_one(rows) and lines.width > 1
        # A lone line's first pass has no run to make vectors of, so a lane takes a row.
        self._is_across_rows = is_one(run) and lines.width == 1

    def write(self) -> None:
        if self._is_across_rows:
            self._lines.each(1, self._rows, lambda k, row, lanes: self._butterfly(row, k, lanes))
        else:
            self._lines.each(self._rows, self._run, self._butterfly)

    def _butterfly(self, row: Expr, k: Expr, lanes: Lanes) -> None:
        lines, radix, run, rows = self._lines, self._radix, self._run, self._rows

        def term(t: Size) -> Complex:
            return lanes.load(lines.at(k + run * row + run * rows * t, lanes))

        def finish(q: Size, value: Complex) -> None:
            if not is_one(rows) and not (isinstance(q, int) and q == 0):
                place = self._roots[run * row * q]
                root = lanes.load(place, q) if self._is_across_rows else lanes.shared(place)
                value = lanes.named(value) * root
            at = lines.at if self.is_in_place else lines.next_at
            stride = radix if self._is_across_rows else 1
            lanes.store(at(k + run * radix * row + run * q, lanes), value, stride)

        if isinstance(radix, int) and radix <= _LARGEST_UNROLLED:
            for q, value in enumerate(_unrolled(lanes, [term(t) for t in range(radix)])):
                finish(q, value)
        else:
            self._in_loops(lanes, term, finish)

    def _in_loops(
        self, lanes: Lanes, term: Callable[[Size], Complex], finish: Callable[[Size, Complex], None]
    ) -> None:
        """`_odd`, for a radix that is large or not yet known."""
        code, radix = lanes.code, self._radix
        pairs = radix // 2
        most = pairs if isinstance(pairs, int) else LARGEST_RADIX // 2
        sums, differences, totals = (
            Table(code.allocate(2 * count * lanes.count, lanes.dtype), count * lanes.count)
            for count in (most, most, 2)
        )
        even, odd = totals[0], totals[lanes.count]
        first = term(0)
        lanes.store(even, first)
        with code.loop(pairs) as t:
            a, b = term(t + 1), term(radix - 1 - t)
            lanes.store(sums[t * lanes.count], a + b)
            lanes.store(differences[t * lanes.count], a - b)
            lanes.store(even, lanes.load(even) + (a + b))
        finish(0, lanes.load(even))
        with code.loop(pairs) as q:
            lanes.store(even, first)
            lanes.store(odd, Complex(lanes.number(0), lanes.number(0)))
            power = code.variable(0)
            with code.loop(pairs) as t:
                ahead = code.named(power.value + q + 1)
                power.set(tirx.Select(ahead < radix, ahead, ahead - radix))
                root = lanes.shared(self._roots[power.value * (self._run * self._rows)])
                for total, table, factor in (
                    (even, sums, root.real),
                    (odd, differences, root.imaginary),
                ):
                    product = lanes.load(table[t * lanes.count]).scaled(factor)
                    lanes.store(total, product + lanes.load(total))
            a, b = lanes.load(even), lanes.load(odd)
            finish(q + 1, a.plus_i_times(b))
            finish(radix - 1 - q, a.minus_i_times(b))


def _unrolled(lanes: Lanes, terms: Sequence[Complex]) -> Sequence[Complex]:
    """The transform of a few numbers: an odd count, or a power of two."""
    count = len(terms)
    if count % 2:
        return _odd(lanes, terms) if count > 1 else terms
    evens, odds = _unrolled(lanes, terms[::2]), _unrolled(lanes, terms[1::2])
    low, high = [], []
    for q, (a, b) in enumerate(zip(evens, odds, strict=True)):
        quarters, rest = divmod(4 * q, count)  # of a turn; a whole quarter costs nothing
        if rest:
            angle = -math.tau * rest / (4 * count)
            b = lanes.named(b * Complex(*map(lanes.number, (math.cos(angle), math.sin(angle)))))
        low.append(lanes.named(a.minus_i_times(b) if quarters else a + b))
        high.append(lanes.named(a.plus_i_times(b) if quarters else a - b))
    return low + high


def _odd(lanes: Lanes, terms: Sequence[Complex]) -> Sequence[Complex]:
    """Terms at opposite ends share their cosines, and their sines but for the sign."""
    count = len(terms)
    half = range(1, count // 2 + 1)
    sums = [lanes.named(terms[t] + terms[-t]) for t in half]
    differences = [lanes.named(terms[t] - terms[-t]) for t in half]

    def weighted(
        values: Sequence[Complex], wave: Callable[[float], float], q: int
    ) -> list[Complex]:
        weights = (wave(-math.tau * (t * q % count) / count) for t in half)
        return [v.scaled(lanes.number(w)) for v, w in zip(values, weights, strict=True)]

    def total(values: Sequence[Complex]) -> Complex:
        return lanes.named(functools.reduce(operator.add, values))

    results = [total([terms[0], *sums])] * count
    for q in half:
        even = total([terms[0], *weighted(sums, math.cos, q)])
        odd = total(weighted(differences, math.sin, q))
        results[q] = even.plus_i_times(odd)
        results[-q] = even.minus_i_times(odd)
    return results
