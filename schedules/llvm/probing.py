"""Two kernels by which a saved model measures the machine that it runs on, for its profile."""

from tvm import te, tirx
from tvm.target import Target

from schedules.kernel.code import Code
from schedules.kernel.probes import COPY_ROW, FLOPS_A_ROW, FMA_ROW, rows_of
from schedules.llvm.cpu import Cpu

_CHAINS = 12  # enough to hide a multiply-add's latency, and few enough for 16 registers
_COPY_LANES = 32  # two cache lines a step


def probes(target: Target) -> dict[str, tirx.PrimFunc]:
    return {"probe_fma": _multiply_add(Cpu.of(target)), "probe_copy": _copy()}


def _multiply_add(cpu: Cpu) -> tirx.PrimFunc:
    """Independent chains of multiply-adds, all in registers."""
    code = Code()
    count = te.var("rows", "int64")
    lanes = cpu.lanes("float32")
    out = rows_of("out", count, FMA_ROW)
    with code.loop(count, tirx.ForKind.PARALLEL) as row:
        totals = code.allocate(_CHAINS * lanes, "float32")
        with code.unrolled(_CHAINS) as chain, code.vector(lanes) as lane:
            code.store(totals, chain * lanes + lane, (row + chain + lane).astype("float32"))
        with code.loop(FLOPS_A_ROW // (2 * _CHAINS * lanes)), code.unrolled(_CHAINS) as chain:
            with code.vector(lanes) as lane:
                at = chain * lanes + lane
                code.store(totals, at, code.load(totals, at) * 0.999 + 0.5)
        with code.unrolled(_CHAINS) as chain, code.vector(lanes) as lane:
            at = chain * lanes + lane
            code.add(tirx.BufferStore(out, code.load(totals, at), [row, at]))
    return tirx.PrimFunc([out], code.finish())


def _copy() -> tirx.PrimFunc:
    code = Code()
    count = te.var("rows", "int64")
    source = rows_of("source", count, COPY_ROW)
    result = rows_of("result", count, COPY_ROW)
    with code.loop(count, tirx.ForKind.PARALLEL) as row, code.loop(COPY_ROW // _COPY_LANES) as step:
        with code.vector(_COPY_LANES) as lane:
            at = [row, step * _COPY_LANES + lane]  # adding keeps LLVM from calling memcpy
            code.add(tirx.BufferStore(result, tirx.BufferLoad(source, at) + 1.0, at))
    return tirx.PrimFunc([source, result], code.finish())
