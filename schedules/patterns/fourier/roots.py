"""Roots of unity, worked out in float64 at the start of each call."""

import math

from tvm import tirx
from tvm.ir import Expr

from schedules.kernel.estimate import estimate
from schedules.kernel.writer import Kernel
from schedules.patterns.fourier.lines import Lines
from schedules.patterns.fourier.values import Complex, Lanes, Table
from topi_ext.language.sizes import Size, ceil_div
from topi_ext.scalars.arithmetic import constant

_WIDEST_VECTOR = 32


def new_table(kernel: Kernel, size: Size, dtype: str) -> Table:
    size = ceil_div(size, _WIDEST_VECTOR) * _WIDEST_VECTOR
    return Table(kernel.workspace(2 * size, dtype), size)


class Seeds:
    """Each of `most` powers is a coarse one times a fine one, so that few sines are taken."""

    def __init__(self, kernel: Kernel, most: Size) -> None:
        self.fine = max(1 << (estimate([most]).bit_length() // 2), _WIDEST_VECTOR)
        self.table = new_table(kernel, self.fine + ceil_div(most, self.fine), "float64")

    def write(self, line: Lines, order: Size, count: Size) -> None:
        """For the first `count` powers of exp(-2 pi i / order)."""
        fine = self.fine
        turn = constant(-math.tau, "float64") / constant(order, "float64")

        def seed(i: Expr, _: Expr, lanes: Lanes) -> None:
            power = tirx.Select(i < fine, i, (i - fine) * fine)
            angle = line.code.named(turn * power.astype("float64"))
            lanes.store(self.table[i], Complex(tirx.cos(angle), tirx.sin(angle)))

        line.each(fine + ceil_div(count, fine), 1, seed)

    def powers(self, coarse: Expr, fine: Expr, lanes: Lanes) -> Complex:
        """From `coarse * self.fine + fine` on."""
        return lanes.narrowed(
            lanes.shared(self.table[self.fine + coarse]) * lanes.load(self.table[fine])
        )


class Roots:
    """A table of up to `most` powers."""

    def __init__(self, kernel: Kernel, most: Size, dtype: str) -> None:
        self._seeds = Seeds(kernel, most)
        fine = self._seeds.fine
        self.table = new_table(kernel, ceil_div(most, fine) * fine, dtype)

    def write(self, line: Lines, order: Size, count: Size) -> None:
        """The first `count` powers of exp(-2 pi i / order)."""
        seeds = self._seeds

        def root(row: Expr, k: Expr, lanes: Lanes) -> None:
            lanes.store(self.table[row * seeds.fine + k], seeds.powers(row, k, lanes))

        seeds.write(line, order, count)
        line.each(ceil_div(count, seeds.fine), seeds.fine, root)
