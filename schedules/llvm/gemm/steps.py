"""One step of an instruction as LLVM IR, since TVM's back end cannot hold all its types.

A step is a function of (totals, left, right), whose operands are vectors of 32-bit words.
"""

import functools
from dataclasses import dataclass

from schedules.llvm.gemm.instructions import Instruction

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
    symbol = f"topi_ext_{row.name}{row.lanes}{'' if row.intrinsic else '_stand_in'}"
    totals = _vector(row.lanes, row.types.total)
    words = _vector(row.lanes, "int32")
    lines = [
        f"define {totals} @{symbol}({totals} %t, {words} %a, {words} %b) alwaysinline {{",
        f"%left = bitcast {words} %a to {_operands(row)}",
        f"%right = bitcast {words} %b to {_operands(row)}",
        *(_native(row, totals) if row.intrinsic else _stand_in(row, totals)),
        f"ret {totals} %result",
        "}",
    ]
    return Step(symbol, "\n".join(lines))


def _native(row: Instruction, totals: str) -> list[str]:
    assert row.lanes
    operands = f"{_operands(row)} %left, {_operands(row)} %right"
    if row.accumulates:
        return [f"%result = call {totals} @llvm.{row.intrinsic}({totals} %t, {operands})"]
    lines = [f"%sums = call {totals} @llvm.{row.intrinsic}({operands})"]
    if row.widening:
        pairs = _vector(2 * row.lanes, "int16")
        lines = [
            f"%pairs = call {pairs} @llvm.{row.intrinsic}({operands})",
            f"%sums = call {totals} @llvm.{row.widening}({pairs} %pairs, {pairs} splat (i16 1))",
        ]
    # The empty assembly keeps LLVM from regrouping the sums of several steps, which spills.
    return [
        *lines,
        f"%added = add {totals} %t, %sums",
        f'%result = call {totals} asm "", "=v,0"({totals} %added) nounwind readnone',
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
