"""AMX's eight matrix registers and their instructions, and a stand-in for them in plain loops."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from tvm import tirx
from tvm.ir import Expr, StringImm

from schedules.host.cpu_features import AMX_DATA, ARCH_PRCTL, REQUEST_STATE
from schedules.instructions import Instruction
from schedules.kernel.code import Code, nodes_in
from topi_ext.language.sizes import Size, as_index
from topi_ext.scalars.arithmetic import add, constant, mul

SIDE = 16  # a register has at most this many rows, of as many 32-bit words
TOTALS, LEFTS, RIGHTS = (0, 1, 2, 3), (4, 5), (6, 7)  # the registers' numbers, by their use
_WORD = 4  # bytes
_PALETTE = 1
_ASKING = "topi_ext_ask_for_amx"
_REFUSED = "this kernel needs AMX, which this CPU or its Linux does not offer; compile it again"
# The permission is the whole process's, and lasts through a fork, as this flag does.
_ASK = f"""
@topi_ext_amx_granted = internal global i8 0
define i32 @{_ASKING}() alwaysinline {{
  %known = load atomic i8, ptr @topi_ext_amx_granted acquire, align 1
  %is_known = icmp ne i8 %known, 0
  br i1 %is_known, label %granted, label %ask
ask:
  %status = call i64 asm sideeffect "syscall", "={{ax}},{{ax}},{{di}},{{si}},~{{rcx}},~{{r11}}"(
      i64 {ARCH_PRCTL}, i64 {REQUEST_STATE}, i64 {AMX_DATA})
  %failed = icmp ne i64 %status, 0
  br i1 %failed, label %refused, label %note
note:
  store atomic i8 1, ptr @topi_ext_amx_granted release, align 1
  br label %granted
granted:
  ret i32 1
refused:
  ret i32 0
}}
"""
# Each thread has its own shapes. Reading them is cheap, and loading them is not.
_CONFIGURE = """
@{symbol}_shapes = private constant [64 x i8] c"{shapes}", align 64
define i32 @{symbol}() alwaysinline {{
  %memory = alloca [64 x i8], align 64
  call void @llvm.x86.sttilecfg(ptr %memory)
  %held = load i512, ptr %memory, align 64
  %wanted = load i512, ptr @{symbol}_shapes, align 64
  %is_set = icmp eq i512 %held, %wanted
  br i1 %is_set, label %done, label %set
set:
  call void @llvm.x86.ldtilecfg(ptr @{symbol}_shapes)
  br label %done
done:
  ret i32 0
}}
"""


@dataclass(frozen=True)
class Matrix:
    """Rows in memory, `stride` elements apart."""

    memory: tirx.Buffer
    start: Size
    stride: int


def is_used_by(function: tirx.PrimFunc) -> bool:
    return any(text.value == _ASKING for text in nodes_in(function.body, StringImm))


def shapes_for(words: int) -> list[tuple[int, int]]:
    """Each register's rows and words, if one instruction takes that many words of the depth."""
    shapes = {TOTALS: (SIDE, SIDE), LEFTS: (SIDE, words), RIGHTS: (words, SIDE)}
    return [shape for numbers, shape in shapes.items() for _ in numbers]


def configuration(words: int) -> bytes:
    """As `ldtilecfg` reads it: the palette, each register's bytes in a row, and its rows."""
    rows, widths = zip(*shapes_for(words))
    return struct.pack("<B15x8H16x8B8x", _PALETTE, *(n * _WORD for n in widths), *rows)


class Registers:
    def __init__(self, code: Code, instruction: Instruction, words: int) -> None:
        self._code = code
        self._instruction = instruction
        self._words = words

    def ask_permission(self) -> None:
        """Without it, Linux ends the process at the first instruction."""
        with self._importing(_ASK):
            is_granted = tirx.call_extern("int32", _ASKING) > 0
            kind, message = StringImm("ValueError"), StringImm(_REFUSED)
            self._code.add(tirx.AssertStmt(is_granted, kind, [message]))

    def configure(self) -> None:
        symbol = f"topi_ext_amx_of_{self._words}"
        shapes = "".join(f"\\{byte:02X}" for byte in configuration(self._words))
        with self._importing(_CONFIGURE.format(symbol=symbol, shapes=shapes)):
            self._code.add(tirx.Evaluate(tirx.call_extern("int32", symbol)))

    def zero(self, register: int) -> None:
        self._run("x86.tilezero", register)

    def load(self, register: int, source: Matrix) -> None:
        self._run("x86.tileloadd64", register, *self._address(source))

    def store(self, register: int, target: Matrix) -> None:
        self._run("x86.tilestored64", register, *self._address(target))

    def multiply(self, total: int, left: int, right: int) -> None:
        assert self._instruction.intrinsic
        self._run(self._instruction.intrinsic, total, left, right)

    def _address(self, matrix: Matrix) -> tuple[Expr, Expr]:
        stride = matrix.stride * np.dtype(str(matrix.memory.dtype)).itemsize
        return tirx.address_of(self._code.load(matrix.memory, matrix.start)), as_index(stride)

    def _run(self, intrinsic: str, *operands: int | Expr) -> None:
        values = (tirx.const(x, "uint8") if isinstance(x, int) else x for x in operands)
        self._code.add(tirx.Evaluate(tirx.call_llvm_intrin("void", f"llvm.{intrinsic}", *values)))

    @contextmanager
    def _importing(self, source: str) -> Iterator[None]:
        self._code.begin()
        yield
        body = self._code.finish()
        self._code.add(tirx.AttrStmt(0, "pragma_import_llvm", StringImm(source), body))


class StandIn(Registers):
    """The registers as arrays, which last to the end of the open block."""

    def __init__(self, code: Code, instruction: Instruction, words: int) -> None:
        super().__init__(code, instruction, words)
        assert instruction.types
        left, right, total = instruction.types
        dtypes = [*[total] * len(TOTALS), *[left] * len(LEFTS), *[right] * len(RIGHTS)]
        self._shapes = [
            (rows, width * _WORD // np.dtype(dtype).itemsize)
            for (rows, width), dtype in zip(shapes_for(words), dtypes, strict=True)
        ]
        self._dtypes = dtypes
        self._arrays: dict[int, tirx.Buffer] = {}

    def ask_permission(self) -> None:
        """It needs none."""

    def configure(self) -> None:
        for register, (rows, width) in enumerate(self._shapes):
            self._arrays[register] = self._code.allocate(rows * width, self._dtypes[register])

    def zero(self, register: int) -> None:
        with self._code.loops(self._shapes[register]) as (row, column):
            self._write(register, row, column, constant(0, self._dtypes[register]))

    def load(self, register: int, source: Matrix) -> None:
        with self._code.loops(self._shapes[register]) as (row, column):
            value = self._code.load(source.memory, source.start + row * source.stride + column)
            self._write(register, row, column, value)

    def store(self, register: int, target: Matrix) -> None:
        with self._code.loops(self._shapes[register]) as (row, column):
            place = target.start + row * target.stride + column
            self._code.store(target.memory, place, self._read(register, row, column))

    def multiply(self, total: int, left: int, right: int) -> None:
        terms = self._instruction.terms
        with self._code.loops([SIDE, self._words, terms, SIDE]) as (row, word, term, column):
            factors = (
                self._read(left, row, word * terms + term),
                self._read(right, word, column * terms + term),
            )
            product = mul(*(factor.astype(self._dtypes[total]) for factor in factors))
            self._write(total, row, column, add(self._read(total, row, column), product))

    def _read(self, register: int, row: Expr, column: Expr) -> Expr:
        return self._code.load(self._arrays[register], row * self._shapes[register][1] + column)

    def _write(self, register: int, row: Expr, column: Expr, value: Expr) -> None:
        self._code.store(self._arrays[register], row * self._shapes[register][1] + column, value)
