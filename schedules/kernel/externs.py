"""A `te.extern` is loops for one kind of device, which no rule can move to another."""

from typing import Any

import tvm_ffi
from tvm import te, tirx
from tvm.ir import Call, TensorLoad
from tvm.target import Target

from schedules.kernel.code import nodes_in


def require_written_for(op: te.ExternOp, target: Target) -> None:
    if target.kind.name == "llvm":
        if any(map(_is_launch, nodes_in(op.body, (tirx.AttrStmt, tirx.For)))):
            raise ValueError(f"cannot build {op.name!r} for llvm: it launches a GPU's threads")
    elif _touches_memory(_on_the_host(op.body)):
        raise ValueError(
            f"cannot build {op.name!r} for cuda: its loops or calls are written for a CPU, which "
            "cannot reach the GPU's memory; declare it with te.compute"
        )


def _is_launch(statement: tirx.AttrStmt | tirx.For) -> bool:
    if isinstance(statement, tirx.For):
        return bool(statement.kind == tirx.ForKind.THREAD_BINDING)
    return bool(statement.attr_key == "thread_extent")


def _on_the_host(body: tirx.Stmt) -> tirx.Stmt:
    def unless_launch(statement: tirx.AttrStmt, mutator: Any) -> tirx.Stmt:
        return tirx.Evaluate(0) if _is_launch(statement) else mutator.default_mutate(statement)

    def without_view(*_: Any) -> tirx.Stmt:
        return tirx.Evaluate(0)

    rewrites = [(tirx.AttrStmt, unless_launch), (tirx.DeclBuffer, without_view)]
    return tvm_ffi.structural_mutate(body, rewrites)


def _touches_memory(body: tirx.Stmt) -> bool:
    """By itself, or by handing a buffer to a function."""
    buffers = [store.buffer for store in nodes_in(body, tirx.BufferStore)]
    buffers += [load.source for load in nodes_in(body, TensorLoad)]
    buffers += [
        arg for call in nodes_in(body, Call) for arg in call.args if tirx.is_buffer_var(arg)
    ]
    return any(buffer.scope() == "global" for buffer in buffers)
