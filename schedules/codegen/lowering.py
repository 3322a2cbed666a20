"""From planned functions to a TVM module of machine code."""

import contextlib
from collections.abc import Mapping
from typing import Any

import tvm
from tvm import tirx
from tvm.target import Target

from schedules.backends import BACKENDS
from schedules.cuda.embedding import source_only
from schedules.kernel.passes.half_floats import lower_half_parameters
from schedules.llvm.passes.workspaces import catch_failed_allocations
from topi_ext.language.expressions import mapped

TRUSTS_CALLER = "topi_ext.trusts_caller"  # a function's attribute: only generated code calls it


def generate(functions: Mapping[str, tirx.PrimFunc], target: Target) -> tvm.runtime.Module:
    """One module that exports each function under its name."""
    named = {name: f.with_attr("global_symbol", name) for name, f in functions.items()}
    devices = source_only() if target.kind.name == "cuda" else contextlib.nullcontext()
    # A context of our own, so that the caller's cannot switch passes off.
    with tvm.transform.PassContext(opt_level=3), devices:
        return tirx.build(tvm.IRModule(named), target, f"topi_ext.{target.kind.name}")


@tirx.transform.prim_func_pass(opt_level=0)
def _trust_caller(func: tirx.PrimFunc, *_: object) -> tirx.PrimFunc:
    """TVM's checks of each argument take a third of a small kernel's time to compile."""

    def kept_if_ours(check: tirx.AssertStmt) -> tirx.Stmt:
        is_ours = len(check.message_parts) == 1  # TVM's own messages come in several parts
        return check if is_ours else tirx.Evaluate(0)

    if not func.attrs.get(TRUSTS_CALLER, False):
        return func
    return func.with_body(mapped(func.body, (tirx.AssertStmt, kept_if_ours)))


def _finish_host() -> tvm.transform.Pass:
    _, finish, _ = tirx.get_tir_pipeline("default")
    return tvm.transform.Sequential([finish(), catch_failed_allocations])


def _register_pipeline(kind: str) -> None:
    """TVM takes one as the passes for all code, and what makes those for host and for device."""

    def pipeline() -> tuple[Any, ...]:
        packaging = [
            tirx.transform.SplitHostDevice(),
            tirx.transform.MakePackedAPI(),
            lower_half_parameters,
            _trust_caller,
        ]
        passes = [*BACKENDS[kind].lowering_passes(), *packaging]
        # TVM would also simplify device code, which turns the test for NaN, x != x, into false.
        return tvm.transform.Sequential(passes), _finish_host, tirx.transform.LowerIntrin

    tirx.register_tir_pipeline(f"topi_ext.{kind}", pipeline)


for _kind in BACKENDS:
    _register_pipeline(_kind)
