"""One step of an instruction as LLVM IR, since TVM's back end cannot hold all its types.

A step is a function of (totals, left, right), whose operands are vectors of 32-bit words.
"""

import functools
from dataclasses import dataclass

from schedules.instructions import Instruction

_AVX512_LANES = 16
_ELEMENTS = {
    "float32": "float",
    "bfloat16": "bfloat",
    "int32": "i32",
    "int16": "i16",
    "int8": "i8",
    "uint8": "i8",
}


@dataclass(frozen=True)
class Step:
    symbol: str
    source: str


@functools.cache
def step_of(row: Instruction) -> Step:
    assert row.types and row.lanes
    symbol = f"topi_ext_{row.name}{row.lanes}{'_stand_in' * row.is_stand_in}"
    totals = _vector(row.lanes, row.types.total)
    words = _vector(row.lanes, "int32")
    write = _stand_in if row.is_stand_in else _assembly if row.assembly else _intrinsic
    lines = [
        f"define {totals} @{symbol}({totals} %t, {words} %a, {words} %b) alwaysinline {{",
        f"%left = bitcast {words} %a to {_operands(row)}",
        f"%right = bitcast {words} %b to {_operands(row)}",
        *write(row, totals),
        f"ret {totals} %result",
        "}",
    ]
    return Step(symbol, "\n".join(lines))


def _intrinsic(row: Instruction, totals: str) -> list[str]:
    operands = f"{totals} %t, {_operands(row)} %left, {_operands(row)} %right"
    return [f"%result = call {totals} @llvm.{row.intrinsic}({operands})"]


def _assembly(row: Instruction, totals: str) -> list[str]:
    """With a side effect, so that no load moves ahead of it and takes a register.

    The left operand passes as floats, whose broadcast is the faster on AMD's CPUs.
    """
    assert row.assembly and row.lanes
    floats = _vector(row.lanes, "float32")
    operands = [f"{floats} %floats", f"{totals} %b"]
    if row.needs_small_pairs:
        operands.append(f"{_vector(2 * row.lanes, 'int16')} splat (i16 1)")
    kind = "v" if row.lanes == _AVX512_LANES else "x"  # all the registers, or the first 16
    results = f"{{ {totals}, {totals} }}"
    constraints = ",".join([f"={kind}", f"=&{kind}", *kind * len(operands), "0"])
    call = f'asm sideeffect "{row.assembly}", "{constraints}"({", ".join(operands)}, {totals} %t)'
    return [
        f"%floats = bitcast {totals} %a to {floats}",
        f"%both = call {results} {call} nounwind inaccessiblememonly",
        f"%result = extractvalue {results} %both, 0",
    ]


def _stand_in(row: Instruction, totals: str) -> list[str]:
    assert row.types and row.lanes
    prefix = "f" if row.types.total == "float32" else ""
    columns = row.lanes // row.rows
    # Where the terms of each lane start, in units of a step's terms.
    starts = {
        "left": [lane // columns if row.rows > 1 else lane for lane in range(row.lanes)],
        "right": [lane % columns for lane in range(row.lanes)],
    }
    lines, total = [], "%t"
    for term in range(row.terms):
        for side, dtype in (("left", row.types.left), ("right", row.types.right)):
            mask = ", ".join(f"i32 {start * row.terms + term}" for start in starts[side])
            widen = {"uint8": "zext", "bfloat16": "fpext"}.get(dtype, "sext")
            lines += [
                f"%{side}{term} = shufflevector {_operands(row)} %{side}, {_operands(row)} poison, "
                f"{_vector(row.lanes, 'int32')} <{mask}>",
                f"%w{side}{term} = {widen} {_vector(row.lanes, dtype)} %{side}{term} to {totals}",
            ]
        following = "%result" if term == row.terms - 1 else f"%total{term}"
        lines += [
            f"%product{term} = {prefix}mul {totals} %wleft{term}, %wright{term}",
            f"{following} = {prefix}add {totals} {total}, %product{term}",
        ]
        total = following
    return lines


def _operands(row: Instruction) -> str:
    assert row.types and row.lanes
    return _vector(row.lanes // row.rows * row.terms, row.types.right)


def _vector(lanes: int, dtype: str) -> str:
    return f"<{lanes} x {_ELEMENTS[dtype]}>"
