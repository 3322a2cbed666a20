"""A register tile's totals, and the step in depth that adds to them."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from tvm import tirx
from tvm.ir import Expr, StringImm, TensorLoad

from schedules.instructions import Instruction
from schedules.kernel.code import Code
from schedules.kernel.long_sums import PlainSum, summing
from schedules.llvm.gemm.steps import step_of
from topi_ext.language.expressions import dtype_of
from topi_ext.language.sizes import Shape, Size, as_index, same
from topi_ext.scalars.arithmetic import add, constant, mul

Left = Callable[[Expr, Size], Expr]  # (row, term of this step) -> element


class Totals:
    """For FMA, in scalar formulas that TVM vectorises. `memory` has them row after row."""

    def __init__(self, code: Code, rows: int, vectors: int, lanes: int, dtype: str) -> None:
        self._code = code
        self._rows, self._vectors, self._lanes = rows, vectors, lanes
        self._dtype = dtype
        self.memory = code.allocate(rows * vectors * lanes, dtype)

    def summing(self, depth: Shape) -> AbstractContextManager[PlainSum]:
        """The totals start from zero before the block, and are in `memory` after it."""
        with self._slots() as slot:
            self._code.store(self.memory, slot, constant(0, self._dtype))
        return summing(self._code, self.memory, self._slots, depth)

    def add(self, left: Left, panels: tirx.Buffer, start: Size) -> None:
        code = self._code
        with code.unrolled(self._rows) as row, code.unrolled(self._vectors) as vector:
            with code.vector(self._lanes) as lane:
                column = vector * self._lanes + lane
                slot = row * (self._vectors * self._lanes) + column
                factors = left(row, 0), code.load(panels, start + column)
                term = mul(*(factor.astype(self._dtype) for factor in factors))
                code.store(self.memory, slot, add(term, code.load(self.memory, slot)))

    @contextmanager
    def _slots(self) -> Iterator[Expr]:
        code = self._code
        with code.unrolled(self._rows * self._vectors) as vector, code.vector(self._lanes) as lane:
            yield vector * self._lanes + lane


class WordTotals(Totals):
    """For instructions that take several terms at once, in whole vectors of 32-bit words."""

    def __init__(self, code: Code, rows: int, vectors: int, instruction: Instruction) -> None:
        assert instruction.types and instruction.lanes
        super().__init__(code, rows, vectors, instruction.lanes, instruction.types.total)
        self._instruction = instruction
        self._type = f"{self._dtype}x{self._lanes}"
        # A buffer of scalars would come apart into scalars.
        self._registers = code.allocate(rows * vectors, self._type)
        self._bands = rows // instruction.rows  # of rows that share their registers
        self._across = vectors * instruction.rows  # the registers of a band

    @contextmanager
    def summing(self, depth: Shape) -> Iterator[PlainSum]:
        code = self._code
        code.begin()
        zeros = tirx.Broadcast(constant(0, self._dtype), self._lanes)
        for register in range(self._rows * self._vectors):
            code.add(tirx.BufferStore(self._registers, zeros, [as_index(register)]))
        yield PlainSum(code)
        for row in range(self._rows):
            for vector in range(self._vectors):
                start = as_index((row * self._vectors + vector) * self._lanes)
                place = _ramp(start, self._lanes)
                code.add(tirx.BufferStore(self.memory, self._columns_of(row, vector), [place]))
        source = StringImm(step_of(self._instruction).source)
        code.add(tirx.AttrStmt(0, "pragma_import_llvm", source, code.finish()))

    def add(self, left: Left, panels: tirx.Buffer, start: Size) -> None:
        code, instruction = self._code, self._instruction
        words = f"int32x{self._lanes}"
        length = self._lanes // instruction.rows * instruction.terms
        loads = (_run(code, panels, start + i * length, length) for i in range(self._across))
        rights = [code.named(tirx.reinterpret(words, load)) for load in loads]
        for band in range(self._bands):
            rows = range(band * instruction.rows, (band + 1) * instruction.rows)
            parts = [self._terms_of(left, as_index(row)) for row in rows]
            if len(parts) == 1:
                operand = tirx.Broadcast(tirx.reinterpret("int32", parts[0]), self._lanes)
            else:
                operand = tirx.reinterpret(words, _joined(parts))
            operand = code.named(operand)
            for i, right in enumerate(rights):
                register = band * self._across + i
                total = tirx.call_pure_extern(
                    self._type, step_of(instruction).symbol, self._load(register), operand, right
                )
                code.add(tirx.BufferStore(self._registers, total, [as_index(register)]))

    def _terms_of(self, left: Left, row: Expr) -> Expr:
        """As one load, if they lie side by side."""
        code, terms = self._code, self._instruction.terms
        elements = [left(row, term) for term in range(terms)]
        first = elements[0]
        is_run = all(
            isinstance(element, TensorLoad)
            and element.source.same_as(first.source)
            and same(code.simplify(element.indices[0] - first.indices[0]), term)
            for term, element in enumerate(elements)
        )
        return _run(code, first.source, first.indices[0], terms) if is_run else _joined(elements)

    def _columns_of(self, row: int, vector: int) -> Expr:
        """Out of the registers that this row shares with others."""
        rows = self._instruction.rows
        first = row // rows * self._across + vector * rows
        parts = [self._load(first + i) for i in range(rows)]
        columns = self._lanes // rows
        own = range(row % rows * columns, (row % rows + 1) * columns)
        lanes = [i * self._lanes + lane for i in range(rows) for lane in own]
        return parts[0] if rows == 1 else tirx.Shuffle(parts, lanes)

    def _load(self, register: int) -> Expr:
        return tirx.BufferLoad(self._registers, [as_index(register)])


def _run(code: Code, buffer: tirx.Buffer, start: Size, length: int) -> Expr:
    return tirx.BufferLoad(buffer, [_ramp(code.simplify(start), length)])


def _ramp(start: Expr, length: int) -> Expr:
    return tirx.Ramp(start, as_index(1), length)


def _joined(parts: list[Expr]) -> Expr:
    _, _, lanes = dtype_of(parts[0]).partition("x")
    return tirx.Shuffle(parts, list(range(len(parts) * int(lanes or 1))))
