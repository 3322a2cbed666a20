"""A function scheduled with TVM's own `s_tir.Schedule`, as a stage that keeps its loops."""

import math
from collections.abc import Mapping, Sequence

import tvm
from tvm import s_tir, te, tirx
from tvm.ir import Expr, Var
from tvm.target import Target

from schedules.kernel.code import substituted
from topi_ext.language.expressions import mapped
from topi_ext.language.sizes import Shape, as_index

_LARGEST_ON_THE_STACK = 16_384  # elements
_GPU_LIMITS = {"max_threads_per_block": 1024, "max_shared_memory_per_block": 48 << 10}


def plain_loops(function: tirx.PrimFunc, target: Target | None = None) -> tirx.Stmt:
    """Its body, with no blocks. With no `target`, it is for any CPU."""
    is_gpu = target is not None and target.kind.name == "cuda"
    lowering = s_tir.transform
    passes = [
        *[lowering.CanonicalizeLoop(), lowering.LowerCrossThreadReduction()] * is_gpu,
        lowering.LowerInitBlock(),
        lowering.PlanAndUpdateBufferAllocationLocation(),
        lowering.ConvertBlocksToOpaque(),
        *[lowering.LiftThreadBinding()] * is_gpu,
        lowering.CompactBufferAllocation(),
        *[lowering.UnifyThreadBinding()] * is_gpu,
        lowering.LowerMatchBuffer(),
        lowering.LowerOpaqueBlock(),
    ]
    if is_gpu:
        function = function.with_attr("target", target)
        passes += [
            tirx.transform.FlattenBuffer(),
            lowering.InjectVirtualThread(),
            lowering.ThreadSync("shared"),
            lowering.LowerThreadAllreduce(),
        ]
    with tvm.transform.PassContext():
        lowered = tvm.transform.Sequential(passes)(tvm.IRModule({"main": function}))["main"]
    if is_gpu and not s_tir.analysis.verify_gpu_code(lowered, _GPU_LIMITS):
        raise ValueError(f"it goes past what a GPU has, which is {_GPU_LIMITS}")
    body = substituted(lowered.body, dict(zip(lowered.params, function.params, strict=True)))
    return body if is_gpu else mapped(body, (tirx.AllocBuffer, _on_the_stack))


def _on_the_stack(allocation: tirx.AllocBuffer) -> tirx.AllocBuffer:
    """If it is small. From the heap it would never reach the registers."""
    shape = allocation.buffer.shape
    is_static = all(isinstance(size, tirx.IntImm) for size in shape)
    if not is_static or math.prod(map(int, shape)) > _LARGEST_ON_THE_STACK:
        return allocation
    return tirx.AllocBuffer(allocation.buffer, {"disable_lower_builtin": tirx.IntImm("bool", 1)})


def as_extern(
    name: str,
    body: tirx.Stmt,
    buffers: Sequence[tirx.Buffer],
    sizes: Mapping[Var, Expr],
    inputs: Sequence[te.Tensor],
    shapes: Sequence[Shape],
    statuses: Sequence[te.Tensor] = (),
) -> list[te.Tensor]:
    """The results of `body`, whose `buffers` are the inputs and then results of these shapes."""

    def write(read: Sequence[tirx.Buffer], written: Sequence[tirx.Buffer]) -> tirx.Stmt:
        given = [*list(read)[: len(inputs)], *written]
        own = substituted(body, dict(zip(buffers, given, strict=True)))
        named = [tirx.Bind(var, size) for var, size in sizes.items()]
        return tirx.SeqStmt([*named, own]) if named else own

    dtypes = [str(buffer.dtype) for buffer in buffers[len(inputs) :]]
    extents = [[as_index(size) for size in shape] for shape in shapes]
    results = te.extern(extents, [*inputs, *statuses], write, name, dtypes)
    return [results] if isinstance(results, te.Tensor) else list(results)
