"""The two kernels by which a saved model measures its GPU, for its profile."""

from tvm import te, tirx
from tvm.target import Target

from schedules.cuda.gpu import Gpu
from schedules.cuda.launch import launch
from schedules.kernel.code import Code
from schedules.kernel.probes import COPY_ROW, FLOPS_A_ROW, FMA_ROW, rows_of

_CHAINS = 8  # independent ones, which hide the latency of a multiply-add
_UNROLLED = 16  # so that the loop's own instructions hardly count


def probes(target: Target) -> dict[str, tirx.PrimFunc]:
    threads = Gpu.of(target).block
    return {"probe_fma": _multiply_add(threads), "probe_copy": _copy(threads)}


def _multiply_add(threads: int) -> tirx.PrimFunc:
    code = Code()
    count = te.var("rows", "int64")
    out = rows_of("out", count, FMA_ROW)
    with launch(code, [count], threads) as ((row,), thread):
        totals = code.allocate(_CHAINS, "float32")
        with code.unrolled(_CHAINS) as chain:
            code.store(totals, chain, (thread + chain).astype("float32"))
        with (
            code.loop(FLOPS_A_ROW // (2 * threads * _CHAINS * _UNROLLED)),
            code.unrolled(_UNROLLED),
        ):
            with code.unrolled(_CHAINS) as chain:
                code.store(totals, chain, code.load(totals, chain) * 0.999 + 0.5)
        total = sum(code.load(totals, chain) for chain in range(_CHAINS))
        code.add(tirx.BufferStore(out, total, [row, thread]))
    return tirx.PrimFunc([out], code.finish())


def _copy(threads: int) -> tirx.PrimFunc:
    code = Code()
    count = te.var("rows", "int64")
    source = rows_of("source", count, COPY_ROW)
    result = rows_of("result", count, COPY_ROW)
    with launch(code, [count], threads) as ((row,), thread):
        with code.unrolled(COPY_ROW // threads) as step:
            at = [row, step * threads + thread]
            code.add(tirx.BufferStore(result, tirx.BufferLoad(source, at), at))
    return tirx.PrimFunc([source, result], code.finish())
