"""A function that its author scheduled for a CPU, as a declaration that keeps those loops."""

import tvm
import tvm_ffi
from tvm import s_tir, tirx
from tvm.ir import Call

from schedules.kernel.code import nodes_in
from schedules.kernel.scheduled_loops import plain_loops
from topi_ext.language.sizes import same

_FOREIGN_CALLS = ("tirx.tvm_call_packed", "tirx.tvm_call_cpacked", "tirx.call_extern")


def is_scheduled(function: tirx.PrimFunc) -> bool:
    """Whether its loops are any but those that TVM writes for a declaration."""
    loops = nodes_in(function.body, tirx.For)
    root = function.body
    if function.attrs.get("tirx.is_scheduled", False):
        return True
    if any(loop.kind != tirx.ForKind.SERIAL or loop.annotations for loop in loops):
        return True
    if not isinstance(root, s_tir.SBlockRealize):
        return False
    if any(buffer.scope() != "global" for buffer in root.block.alloc_buffers):
        return True
    body = root.block.body
    return not all(map(_is_plain_nest, body.seq if isinstance(body, tirx.SeqStmt) else [body]))


def _is_plain_nest(nest: tirx.Stmt) -> bool:
    """One whole loop for each axis of one block, in their order."""
    loops = []
    while isinstance(nest, tirx.For):
        loops.append(nest)
        nest = nest.body
    if not isinstance(nest, s_tir.SBlockRealize):
        return not loops
    axes = list(zip(nest.iter_values, nest.block.iter_vars, strict=True))
    written = [(loop.loop_var, loop.min, loop.extent) for loop in loops]
    declared = [(value, axis.dom.min, axis.dom.extent) for value, axis in axes]
    long_written, long_declared = (
        [part for loop in side if not same(loop[-1], 1) for part in loop]
        for side in (written, declared)
    )
    is_whole = tvm_ffi.structural_equal(nest.predicate, tirx.const(True, "bool"))
    is_as_long = len(long_written) == len(long_declared)
    return is_whole and is_as_long and all(map(same, long_written, long_declared))


def lowered_body(function: tirx.PrimFunc) -> tirx.Stmt | None:
    """None if it is scheduled for a GPU, or calls code that a model's file would lack."""
    loops = nodes_in(function.body, tirx.For)
    calls = nodes_in(function.body, Call)
    if any(loop.kind == tirx.ForKind.THREAD_BINDING for loop in loops):
        return None
    if any(not isinstance(c.op, tvm.ir.Op) or c.op.name in _FOREIGN_CALLS for c in calls):
        return None
    return plain_loops(function)
