"""One thread's loops over a block of lines."""

from schedules.kernel.code import Code
from schedules.patterns.fourier.lines import Lines, Step
from schedules.patterns.fourier.plan import provided
from schedules.patterns.fourier.values import Lanes
from topi_ext.language.sizes import Size, ceil_div, least


class VectorLines(Lines):
    """A vector has a number from each of some lines, or neighbours in a lone one."""

    def __init__(self, code: Code, dtype: str, width: int, capacity: Size, lanes: int) -> None:
        memory = code.allocate(self.size(width, capacity), dtype, "global")
        super().__init__(code, memory, width, capacity)
        self.lanes = lanes

    def each(self, rows: Size, run: Size, step: Step) -> None:
        code, lanes = self.code, self.lanes
        rows, run = (n if isinstance(n, int) else code.let(n) for n in (rows, run))
        if self.width > 1:
            with code.loops([rows, run, self.width // lanes]) as (row, k, vector):
                step(row, k, Lanes(code, self.dtype, lanes, vector * lanes, are_lines=True))
            return

        def in_vectors() -> None:
            with code.loops([rows, ceil_div(run, lanes)]) as (row, vector):
                is_whole = isinstance(run, int) and run % lanes == 0
                k = vector * lanes if is_whole else code.let(least(vector * lanes, run - lanes))
                step(row, k, Lanes(code, self.dtype, lanes))

        def one_by_one() -> None:
            with code.loops([rows, run]) as (row, k):
                step(row, k, Lanes(code, self.dtype))

        provided(code, run >= lanes, in_vectors)
        provided(code, run < lanes, one_by_one)
