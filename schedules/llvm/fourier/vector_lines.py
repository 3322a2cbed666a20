"""One thread's loops over a block of lines."""

from collections.abc import Iterator
from contextlib import contextmanager

from tvm import tirx
from tvm.ir import Expr

from schedules.kernel.code import Code
from schedules.kernel.estimate import estimate
from schedules.llvm.loops import share
from schedules.patterns.fourier.lines import Lines, Step
from schedules.patterns.fourier.plan import provided
from schedules.patterns.fourier.values import Lanes
from topi_ext.language.sizes import Shape, Size, ceil_div, least, same
from topi_ext.tensor.movement import replaced

_STRETCHES = 32
_MOST_ON_STACK = 2048  # floats: so little work would not hide the asking for memory


class VectorLines(Lines):
    """A vector has a number from each of some lines, or neighbours in a lone one."""

    def __init__(
        self, code: Code, dtype: str, width: int, capacity: Size, lanes: int, is_shared: bool
    ) -> None:
        size = self.size(width, capacity)
        is_small = isinstance(size, int) and size <= _MOST_ON_STACK
        memory = code.allocate(size, dtype, "local" if is_small else "global")
        super().__init__(code, memory, width, capacity)
        self.lanes = lanes
        self.is_shared = is_shared  # if so, all threads take part in each loop over a lone line

    @contextmanager
    def loops(self, shape: Shape) -> Iterator[list[Expr]]:
        """The longest loop is the one that is shared, in a few stretches."""
        code = self.code
        axis = max(range(len(shape)), key=lambda own: estimate([shape[own]]))
        if not self.is_shared or same(shape[axis], 1):
            with code.loops(shape) as at:
                yield at
            return
        with code.loop(_STRETCHES, tirx.ForKind.PARALLEL) as stretch:
            start = code.let(share(shape[axis], _STRETCHES, stretch))
            count = code.let(share(shape[axis], _STRETCHES, stretch + 1) - start)
            with code.loops(replaced(shape, axis, count)) as at:
                yield replaced(at, axis, code.let(start + at[axis]))

    def each(self, rows: Size, run: Size, step: Step) -> None:
        code, lanes = self.code, self.lanes
        rows, run = (n if isinstance(n, int) else code.let(n) for n in (rows, run))
        if self.width > 1:
            with code.loops([rows, run, self.width // lanes]) as (row, k, vector):
                step(row, k, Lanes(code, self.dtype, lanes, vector * lanes, are_lines=True))
            return

        def in_vectors() -> None:
            with self.loops([rows, ceil_div(run, lanes)]) as (row, vector):
                is_whole = isinstance(run, int) and run % lanes == 0
                k = vector * lanes if is_whole else code.let(least(vector * lanes, run - lanes))
                step(row, k, Lanes(code, self.dtype, lanes))

        def one_by_one() -> None:
            with self.loops([rows, run]) as (row, k):
                step(row, k, Lanes(code, self.dtype))

        provided(code, run >= lanes, in_vectors)
        provided(code, run < lanes, one_by_one)
