"""Two kernels by which a saved model measures the machine that it runs on, for its profile."""

from tvm import te, tirx
from tvm.target import Target

from schedules.kernel.code import Code
from schedules.kernel.probes import COPY_ROW, FLOPS_A_ROW, FMA_ROW, rows_of
from schedules.llvm.cpu import Cpu


def probes(target: Target) -> dict[str, tirx.PrimFunc]:
    return {"probe_fma": _multiply_add(Cpu.of(target)), "probe_copy": _copy()}


def _multiply_add(cpu: Cpu) -> tirx.PrimFunc:
    """Independent chains of multiply-adds, all in registers."""
    code, count, lanes, chains = Code(), te.var("rows", "int64"), cpu.lanes("float32"), 12
    out = rows_of("out", count, FMA_ROW)
    with code.loop(count, tirx.ForKind.PARALLEL) as row:
        totals = code.allocate(chains * lanes, "float32")
        with code.unrolled(chains) as chain, code.vector(lanes) as lane:
            code.store(totals, chain * lanes + lane, (row + chain + lane).astype("float32"))
        with code.loop(FLOPS_A_ROW // (2 * chains * lanes)), code.unrolled(chains) as chain:
            with code.vector(lanes) as lane:
                at = chain * lanes + lane
                code.store(totals, at, code.load(totals, at) * 0.999 + 0.5)
        with code.unrolled(chains) as chain, code.vector(lanes) as lane:
            at = chain * lanes + lane
            code.add(tirx.BufferStore(out, code.load(totals, at), [row, at]))
    return tirx.PrimFunc([out], code.finish())


def _copy() -> tirx.PrimFunc:
    code, count = Code(), te.var("rows", "int64")
    source, result = rows_of("source", count, COPY_ROW), rows_of("result", count, COPY_ROW)
    with code.loop(count, tirx.ForKind.PARALLEL) as row, code.loop(COPY_ROW // 32) as step:
        with code.vector(32) as lane:
            at = [row, step * 32 + lane]  # adding keeps LLVM from calling memcpy
            code.add(tirx.BufferStore(result, tirx.BufferLoad(source, at) + 1.0, at))
    return tirx.PrimFunc([source, result], code.finish())
