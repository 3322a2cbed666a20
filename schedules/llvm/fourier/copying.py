"""Copying between a tensor and a block of lines, in vectors along whichever axis is contiguous."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

from tvm import tirx
from tvm.ir import Expr, TensorLoad, Var

from schedules.kernel.access import breakpoints, strides
from schedules.llvm.fourier.vector_lines import VectorLines
from schedules.llvm.rules.transpose import transpose_square
from schedules.patterns.fourier.plan import Flag, opposite, provided
from schedules.patterns.fourier.transform import Transform
from topi_ext.language.sizes import Shape, Size, ceil_div, least, same
from topi_ext.tensor.movement import replaced

_LARGEST_SQUARE = 8


class End(ABC):
    """The tensor that a transform reads, or the one that it writes."""

    def __init__(self, transform: Transform, count: Size, is_real: bool) -> None:
        self.transform = transform
        self.count = count  # numbers in a line
        self.parts = 1 if is_real else 2
        code = transform.nest.kernel.code
        self._at = [code.index(n) for n in replaced(transform.lines, transform.axis, count)]

    @abstractmethod
    def element(self, at: Shape, part: int) -> Expr:
        """A formula that loads from where that element is."""

    def stride(self, axis: int) -> int | None:
        """In floats, if it is one fixed number."""
        index = self._at[axis]
        if not isinstance(index, Var):
            return None
        values = [self.element(self._at, part) for part in range(self.parts)]
        found = {step for value in values for step in strides(value, index)} - {0}
        is_plain = len(found) == 1 and all(breakpoints(value, index) == [] for value in values)
        return found.pop() if is_plain else None

    def is_interleaved(self, axis: int) -> bool:
        """Whether memory has real and imaginary parts in turn, along `axis`."""
        if self.parts == 1 or self.stride(axis) != 2:
            return False
        a, b = (self.element(self._at, part) for part in (0, 1))
        if not isinstance(a, TensorLoad) or not isinstance(b, TensorLoad):
            return False
        gap = self.transform.nest.kernel.code.simplify(b.indices[0] - a.indices[0])
        return a.source.same_as(b.source) and same(gap, 1)


class Source(End):
    def __init__(self, transform: Transform) -> None:
        super().__init__(transform, transform.terms, transform.takes_real)

    def element(self, at: Shape, part: int) -> Expr:
        return self.transform.read(at, part)

    def float_after(self, at: Shape, offset: Expr) -> Expr:
        """Of interleaved parts."""
        first = self.element(at, 0)
        return self.transform.nest.kernel.code.load(first.source, first.indices[0] + offset)


class Destination(End):
    def __init__(self, transform: Transform) -> None:
        super().__init__(transform, transform.results, transform.gives_real)

    def element(self, at: Shape, part: int) -> Expr:
        nest = self.transform.nest
        position = nest.position(self.transform.result_index(at, part))
        return nest.kernel.code.load(nest.memory, position)

    def store_after(self, at: Shape, axis: int, offset: Expr, value: Expr) -> None:
        """A float of parts that are interleaved along `axis`."""
        nest = self.transform.nest
        own = self.transform.result_index(replaced(at, axis, at[axis] + offset // 2), offset % 2)
        first = nest.position(self.transform.result_index(at, 0))
        nest.kernel.code.store(nest.memory, first + offset, nest.epilogue(own, value))


@dataclass(frozen=True)
class Block:
    """Which of a tensor's lines a task has."""

    lines: VectorLines
    locate: Callable[[Size], Shape]  # a line's index in the tensor. Spare ones repeat the last
    lane_axis: int | None = None  # if the lines are neighbours along it...
    is_full: Flag = False  # ...and there are enough of them,
    first: Shape = ()  # from this one on


class Copier:
    """From a `Source` into a block, or from a block to a `Destination`."""

    def __init__(self, end: End, block: Block) -> None:
        self._end = end
        self._block = block
        self._lines = block.lines
        self._code = code = block.lines.code
        self._transform = transform = end.transform
        self._axis = transform.axis
        self._scale = None if isinstance(end, Source) else code.named(transform.scale())
        self._step = code.let(transform.real_step) if end.parts == 1 else 2

    def write(self) -> None:
        end, block, code = self._end, self._block, self._code
        side = min(self._lines.lanes, _LARGEST_SQUARE)
        is_interleaved = end.is_interleaved(self._axis)
        if self._lines.width == 1:
            self._one_by_one()
        elif is_interleaved or end.stride(self._axis) == 1:
            fits = end.count * (1 + is_interleaved) >= side
            provided(code, fits, lambda: self._in_squares(side, is_interleaved))
            provided(code, opposite(fits), self._one_by_one)
        else:
            provided(code, block.is_full, self._across_lines)
            provided(code, opposite(block.is_full), self._one_by_one)

    def _one_by_one(self) -> None:
        code, count = self._code, self._end.count
        with code.loop(self._lines.width) as line:
            at = list(map(code.let, self._block.locate(line)))
            # In a lone line the parts lie apart, so that a real one is dealt out in pairs.
            if self._lines.width == 1 and same(self._step, 1):
                with self._lines.loops([count // 2]) as (pair,):
                    for part in (0, 1):
                        own = replaced(at, self._axis, 2 * pair + part)
                        self._copy(own, 0, self._lines.position(pair, part, line))
                return
            with self._lines.loops([count]) as (i,):
                for part in range(self._end.parts):
                    self._copy(replaced(at, self._axis, i), part, self._position(i, part, line))

    def _across_lines(self) -> None:
        code, lanes, axis = self._code, self._lines.lanes, self._block.lane_axis
        assert axis is not None
        with code.loop(self._end.count) as i, code.unrolled(self._lines.width // lanes) as vector:
            first = replaced(self._block.first, self._axis, i)
            first[axis] += vector * lanes
            if self._end.is_interleaved(axis):
                self._in_pairs(first, axis, i, vector * lanes)
                return
            for part in range(self._end.parts):
                with code.vector(lanes) as lane:
                    position = self._position(i, part, vector * lanes + lane)
                    self._copy(replaced(first, axis, first[axis] + lane), part, position)

    def _in_pairs(self, first: Shape, axis: int, i: Expr, line: Expr) -> None:
        """Through registers, where LLVM makes shuffles of the strides."""
        code, end, lanes = self._code, self._end, self._lines.lanes
        pairs = code.allocate(2 * lanes, self._lines.dtype)
        if isinstance(end, Source):
            with code.vector(2 * lanes) as lane:
                code.store(pairs, lane, end.float_after(first, lane))
        for part in (0, 1):
            with code.vector(lanes) as lane:
                position = self._position(i, part, line + lane)
                if isinstance(end, Source):
                    self._keep(position, part, code.load(pairs, 2 * lane + part))
                else:
                    code.store(pairs, 2 * lane + part, self._result(position, part))
        if isinstance(end, Destination):
            with code.vector(2 * lanes) as lane:
                end.store_after(first, axis, lane, code.load(pairs, lane))

    def _in_squares(self, side: int, is_interleaved: bool) -> None:
        """The last square overlaps the one before it."""
        code, end = self._code, self._end
        numbers = side // 2 if is_interleaved else side
        with code.loop(self._lines.width // side) as group:
            with code.loop(ceil_div(end.count, numbers)) as square:
                start = code.let(least(square * numbers, end.count - numbers))
                for part in [None] if is_interleaved else range(end.parts):
                    self._square(side, group * side, start, part)

    def _square(self, side: int, first_line: Expr, start: Expr, part: int | None) -> None:
        """With no `part`, a row has both in turn."""
        end, axis = self._end, self._axis

        def index(line: Expr, i: Size) -> Shape:
            return replaced(self._block.locate(first_line + line), axis, start + i)

        def position(i: Expr, line: Expr) -> Expr:
            if part is None:
                return self._lines.position_of_float(2 * start + i, first_line + line)
            return self._position(start + i, part, first_line + line)

        def by_part(i: Expr, formula: Callable[[int], Expr]) -> Expr:
            if part is not None or not self._transform.is_inverse:
                return formula(part or 0)
            return tirx.Select((i % 2).equal(0), formula(0), formula(1))

        def read(row: Expr, lane: Expr) -> Expr:
            if not isinstance(end, Source):
                return by_part(row, lambda own: self._result(position(row, lane), own))
            if part is None:
                return end.float_after(index(row, 0), lane)
            return end.element(index(row, lane), part)

        def write(row: Expr, lane: Expr, value: Expr) -> None:
            if not isinstance(end, Destination):
                taken = by_part(row, lambda own: self._transform.taken(value, own))
                self._code.store(self._lines.memory, position(row, lane), taken)
            elif part is None:
                end.store_after(index(row, 0), axis, lane, value)
            else:
                self._transform.write(index(row, lane), part, value)

        transpose_square(self._code, side, self._lines.dtype, read, write)

    def _position(self, i: Size, part: int, line: Size) -> Expr:
        if self._end.parts == 2:
            return self._lines.position(i, part, line)
        return self._lines.position_of_float(i * self._step, line)

    def _copy(self, at: Shape, part: int, position: Expr) -> None:
        if isinstance(self._end, Source):
            self._keep(position, part, self._end.element(at, part))
        else:
            self._transform.write(at, part, self._result(position, part))

    def _keep(self, position: Expr, part: int, value: Expr) -> None:
        self._code.store(self._lines.memory, position, self._transform.taken(value, part))

    def _result(self, position: Expr, part: int) -> Expr:
        value = self._code.load(self._lines.memory, position)
        return self._transform.given(value, part, self._scale)
