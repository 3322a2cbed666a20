"""Asking another machine's CPU what it lacks, through a library that any such CPU can run."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import tvm
from tvm import te, tirx
from tvm.ir import StringImm
from tvm.target import Target

from schedules import codegen
from schedules.host import cpu_features
from schedules.targets import architecture_of, baseline_of
from topi_ext.language.sizes import as_index

_ANSWERS = 4  # CPUID's registers
_X86 = """
define i64 @topi_ext_cpuid(i64 %leaf, i64 %subleaf, i64 %register) {
  %all = call {i64, i64, i64, i64} asm "cpuid", "={ax},={bx},={cx},={dx},0,2"(
      i64 %leaf, i64 %subleaf)
  %memory = alloca {i64, i64, i64, i64}
  store {i64, i64, i64, i64} %all, ptr %memory
  %address = getelementptr i64, ptr %memory, i64 %register
  %one = load i64, ptr %address
  ret i64 %one
}
define i64 @topi_ext_xgetbv() {
  %low = call i64 asm sideeffect "xgetbv", "={ax},{cx},~{dx}"(i64 0)
  ret i64 %low
}
"""


def lacking(target: Target, load: Callable[[bytes], Any], device: Any) -> frozenset[str]:
    """`load` and `device` are those of a machine with the target's architecture."""
    module = load(_library(str(baseline_of(target))))
    answers = tvm.runtime.tensor(np.zeros(_ANSWERS, np.uint64), device)

    def ask(name: str, first: int = 0, second: int = 0) -> list[int]:
        module[name](first, second, answers)
        return list(map(int, answers.numpy()))

    if architecture_of(target) == "aarch64":
        return cpu_features.lacking_on_aarch64(lambda key: ask("ask_getauxval", key)[0])
    cpuid = functools.cache(functools.partial(ask, "ask_cpuid"))
    return cpu_features.lacking_on_x86(cpuid, lambda: ask("ask_xgetbv")[0])


@functools.cache
def _library(baseline: str) -> bytes:
    target = Target(baseline)
    if architecture_of(target) == "aarch64":
        functions = {"ask_getauxval": _asking(lambda key, *_: ("getauxval", key))}
    else:
        functions = {
            "ask_cpuid": _asking(lambda *question: ("topi_ext_cpuid", *question), _X86),
            "ask_xgetbv": _asking(lambda *_: ("topi_ext_xgetbv",)),
        }
    return codegen.link(codegen.generate(functions, target), {}, target)


def _asking(call: Callable[..., tuple[Any, ...]], definitions: str = "") -> tirx.PrimFunc:
    """A function of two numbers and the answers, each the result of `call(*numbers, place)`."""
    numbers = te.var("first", "int64"), te.var("second", "int64")
    answers = tirx.decl_buffer([as_index(_ANSWERS)], "uint64", layout=None)
    body: tirx.Stmt = tirx.SeqStmt(
        [
            tirx.BufferStore(answers, tirx.call_extern("uint64", *call(*numbers, place)), [place])
            for place in map(as_index, range(_ANSWERS))
        ]
    )
    if definitions:
        body = tirx.AttrStmt(0, "pragma_import_llvm", StringImm(definitions), body)
    return tirx.PrimFunc([*numbers, answers], body)
