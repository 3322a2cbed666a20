"""A block of lines in working memory, and the loops by which a target goes over it."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from tvm import tirx
from tvm.ir import Expr

from schedules.kernel.code import Code
from schedules.patterns.fourier.values import Lanes, Place
from topi_ext.language.sizes import Size, as_index

STAGGER = 16  # numbers: it keeps copies aligned, and out of each other's cache sets

Step = Callable[[Expr, Expr, Lanes], None]


class Lines(ABC):
    """`width` lines, twice over: a pass reads one copy and writes the other."""

    def __init__(
        self, code: Code, memory: tirx.Buffer, width: int, capacity: Size, start: Size = 0
    ) -> None:
        self.code = code
        self.memory = memory
        self.width = width
        self.dtype = str(memory.dtype)
        self._capacity = capacity
        self._both = as_index(2 * start + self.size(width, capacity) // 2)  # the copies' starts
        self._current = code.variable(as_index(start))
        self._start = as_index(start)

    @staticmethod
    def size(width: int, capacity: Size) -> Size:
        """The floats that it takes, for lines of up to `capacity` complex numbers."""
        return 4 * width * capacity

    @abstractmethod
    def each(self, rows: Size, run: Size, step: Step) -> None:
        """`step(row, position in the run, lanes)` for every line, in any order, and then a wait.

        A step along the run is a step to the next number in memory. In a lone line, a step may be
        repeated.
        """

    def position(self, index: Size, part: Size, line: Size) -> Expr:
        """Of a float. A lone line keeps its parts apart, so that its neighbours make vectors."""
        if self.width == 1:
            return self._start + part * self._capacity + index
        return self.position_of_float(2 * index + part, line)

    def position_of_float(self, slot: Size, line: Size) -> Expr:
        """With a line's floats numbered as they come: real, imaginary, real, and so on."""
        if self.width == 1:
            return self.position(slot // 2, slot % 2, line)
        return self._start + slot * self.width + line

    def at(self, index: Size, lanes: Lanes) -> Place:
        return Place(self.memory, *(self.position(index, p, lanes.first_line) for p in (0, 1)))

    def next_at(self, index: Size, lanes: Lanes) -> Place:
        """In the other copy."""
        memory, *parts = self.at(index, lanes)
        return Place(memory, *(part + self.to_next for part in parts))

    @property
    def to_next(self) -> Expr:
        """From a position to its twin in the other copy."""
        return self._both - 2 * self._start

    def swap(self) -> None:
        """Make the other copy the current one."""
        self._current.set(self._both - self._start)
        self.refresh()

    def refresh(self) -> None:
        """Call it on entering or leaving a loop or a branch that swaps."""
        self._start = self.code.named(self._current.value)
