"""Parallel loops in which a thread that ends early takes work from its neighbours.

TVM deals a loop out evenly, so it lasts as long as on the slowest core: one that shares its units
with a busy sibling, say. A thread works forwards through its own share, which is what it has
cached, and then backwards through others'. Each iteration runs once, whichever thread runs it.
"""

import tvm_ffi
from tvm import tirx
from tvm.ir import Expr, StringImm

from schedules.host.threads import MOST_THREADS
from schedules.kernel.code import Code
from schedules.llvm.cpu import CACHE_LINE
from topi_ext.language.expressions import dtype_of
from topi_ext.language.sizes import as_index, least

_PIECES_A_SHARE = 32  # small enough to even the threads out, and each costs an atomic addition
_SHARES_VISITED = 4  # its own and three more: each visit costs a cache miss
_FROM_BACK = 1 << 32  # a tally counts the pieces taken from each end of a share, in its halves
_STRIDE = CACHE_LINE // 8  # between int64 tallies, so that no two share a line
_THREAD_COUNT = "_ZN3tvm7runtime9threading10NumThreadsEv"  # of the calling thread's pool
# TVM has no atomics for CPUs.
_FETCH_ADD = """
define i64 @topi_ext_fetch_add(ptr %tally, i64 %step) alwaysinline {
  %before = atomicrmw add ptr %tally, i64 %step monotonic
  ret i64 %before
}
"""


@tirx.transform.prim_func_pass(opt_level=0)
def steal_work(func: tirx.PrimFunc, *_: object) -> tirx.PrimFunc:
    def on_loop(loop: tirx.For) -> tirx.Stmt:
        return _shared(loop) if loop.kind == tirx.ForKind.PARALLEL else loop

    return func.with_body(tvm_ffi.structural_map(func.body, (tirx.For, on_loop)))


def _shared(loop: tirx.For) -> tirx.Stmt:
    code = Code()
    iterations = as_index(loop.extent)
    threads = code.named(tirx.call_extern("int32", _THREAD_COUNT).astype("int64"))
    pieces = code.named(least(iterations, threads * _PIECES_A_SHARE))
    tallies = code.allocate(MOST_THREADS * _STRIDE, "int64")
    with code.loop(threads) as thread:
        code.store(tallies, thread * _STRIDE, as_index(0))
    with code.loop(threads, tirx.ForKind.PARALLEL) as thread:
        with code.loop(least(threads, _SHARES_VISITED)) as visit:
            owner = code.named(tirx.truncmod(thread + visit, threads))
            first, end = _part(code, pieces, threads, owner)

            def claim() -> Expr:
                step = tirx.Select(visit > 0, as_index(_FROM_BACK), as_index(1))
                address = tirx.address_of(code.load(tallies, owner * _STRIDE))
                return tirx.call_extern("int64", "topi_ext_fetch_add", address, step)

            tally = code.variable(claim())
            front = first + tirx.truncmod(tally.value, _FROM_BACK)
            back = end - 1 - tirx.truncdiv(tally.value, _FROM_BACK)
            with code.repeat_while(front <= back):
                piece = code.named(tirx.Select(visit > 0, back, front))
                start, stop = _part(code, iterations, pieces, piece)
                with code.loop(stop - start) as step:
                    index = (loop.min + start + step).astype(dtype_of(loop.loop_var))
                    code.add(tirx.Bind(loop.loop_var, index))
                    code.add(loop.body)
                tally.set(claim())
    return tirx.AttrStmt(0, "pragma_import_llvm", StringImm(_FETCH_ADD), code.finish())


def _part(code: Code, total: Expr, parts: Expr, part: Expr) -> list[Expr]:
    """Where `part` starts and ends, when `total` items are dealt evenly into `parts`."""
    return [code.named(tirx.truncdiv((part + side) * total, parts)) for side in (0, 1)]
