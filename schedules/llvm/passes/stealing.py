"""Parallel loops in which a thread that ends early takes work from its neighbours.

TVM deals a loop out evenly, so it lasts as long as on the slowest core: one that shares its units
with a busy sibling, say. A thread works forwards through its own share, which is what it has
cached, and then backwards through others'. Each iteration runs once, whichever thread runs it.
"""

from tvm import tirx
from tvm.ir import Expr, StringImm

from schedules.host.cores import MOST_THREADS
from schedules.kernel.code import Code
from schedules.llvm.cpu import CACHE_LINE
from topi_ext.language.expressions import dtype_of, mapped
from topi_ext.language.sizes import as_index, least

_PIECES_A_SHARE = 32  # small enough to even the threads out, and each costs an atomic addition
_SHARES_VISITED = 4  # its own and three more: each visit costs a cache miss
_FROM_BACK = 1 << 32  # a tally counts the pieces taken from each end of a share, in its halves
_STRIDE = CACHE_LINE // 8  # between int64 tallies, so that no two share a line
_THREAD_COUNT = "_ZN3tvm7runtime9threading10NumThreadsEv"  # of the calling thread's pool
# In LLVM IR: TVM has no atomics for CPUs, and the same in TIR takes twice as long to compile.
_CLEAR = f"""
define i32 @topi_ext_clear_tallies(ptr %tallies, i64 %threads) alwaysinline {{
  %bytes = mul i64 %threads, {CACHE_LINE}
  call void @llvm.memset.p0.i64(ptr %tallies, i8 0, i64 %bytes, i1 false)
  ret i32 0
}}
"""
# The next piece for a thread, or -1. `visits` counts the shares that it has found empty.
_CLAIM = f"""
define i64 @topi_ext_claim(ptr %tallies, i64 %thread, i64 %threads, i64 %pieces, ptr %visits)
    alwaysinline {{
start:
  %most = call i64 @llvm.umin.i64(i64 %threads, i64 {_SHARES_VISITED})
  br label %try
try:
  %visit = load i64, ptr %visits
  %turn = add i64 %thread, %visit
  %owner = urem i64 %turn, %threads
  %low = mul i64 %owner, %pieces
  %high = add i64 %low, %pieces
  %first = udiv i64 %low, %threads
  %end = udiv i64 %high, %threads
  %is_own = icmp eq i64 %visit, 0
  %step = select i1 %is_own, i64 1, i64 {_FROM_BACK}
  %place = getelementptr [{CACHE_LINE} x i8], ptr %tallies, i64 %owner
  %tally = atomicrmw add ptr %place, i64 %step monotonic
  %from_front = and i64 %tally, {_FROM_BACK - 1}
  %from_back = udiv i64 %tally, {_FROM_BACK}
  %front = add i64 %first, %from_front
  %after = sub i64 %end, %from_back
  %has_more = icmp slt i64 %front, %after
  br i1 %has_more, label %found, label %move
found:
  %back = sub i64 %after, 1
  %piece = select i1 %is_own, i64 %front, i64 %back
  ret i64 %piece
move:
  %next = add i64 %visit, 1
  store i64 %next, ptr %visits
  %is_over = icmp eq i64 %next, %most
  br i1 %is_over, label %none, label %try
none:
  ret i64 -1
}}
"""


@tirx.transform.prim_func_pass(opt_level=0)
def steal_work(func: tirx.PrimFunc, *_: object) -> tirx.PrimFunc:
    def on_loop(loop: tirx.For) -> tirx.Stmt:
        return _shared(loop) if loop.kind == tirx.ForKind.PARALLEL else loop

    return func.with_body(mapped(func.body, (tirx.For, on_loop)))


def _shared(loop: tirx.For) -> tirx.Stmt:
    code = Code()
    iterations = as_index(loop.extent)
    threads = code.named(tirx.call_extern("int32", _THREAD_COUNT).astype("int64"))
    pieces = code.named(least(iterations, threads * _PIECES_A_SHARE))
    tallies = code.allocate(MOST_THREADS * _STRIDE, "int64")
    address = tirx.address_of(code.load(tallies, 0))
    code.add(tirx.Evaluate(tirx.call_extern("int32", "topi_ext_clear_tallies", address, threads)))
    with code.loop(threads, tirx.ForKind.PARALLEL) as thread:
        visits = tirx.address_of(code.variable(0).value)
        piece = code.variable(0)
        with code.repeat_while(piece.value >= 0):
            state = address, thread, threads, pieces, visits
            piece.set(tirx.call_extern("int64", "topi_ext_claim", *state))
            with code.branch(piece.value >= 0):
                start, stop = _part(code, iterations, pieces, piece.value)
                with code.loop(stop - start) as step:
                    index = (loop.min + start + step).astype(dtype_of(loop.loop_var))
                    code.add(tirx.Bind(loop.loop_var, index))
                    code.add(loop.body)
    return tirx.AttrStmt(0, "pragma_import_llvm", StringImm(_CLEAR + _CLAIM), code.finish())


def _part(code: Code, total: Expr, parts: Expr, part: Expr) -> list[Expr]:
    """Where `part` starts and ends, when `total` items are dealt evenly into `parts`."""
    return [code.named(tirx.truncdiv((part + side) * total, parts)) for side in (0, 1)]
