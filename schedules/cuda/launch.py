"""Launching blocks of threads, and making them wait for each other."""

from collections.abc import Iterator
from contextlib import contextmanager

from tvm import tirx
from tvm.ir import Expr, StringImm

from schedules.cuda.gpu import MOST_BLOCKS
from schedules.kernel.code import Code
from topi_ext.language.requirements import require
from topi_ext.language.sizes import Shape, as_index, ceil_div, unravel, volume


@contextmanager
def launch(code: Code, blocks: Shape, threads: int) -> Iterator[tuple[list[Expr], Expr]]:
    """One kernel, with a block for each index of `blocks`: that index, and the thread's."""
    count = volume(blocks)
    for fits, message in require(count <= MOST_BLOCKS, f"a kernel needs over {MOST_BLOCKS} blocks"):
        code.add(tirx.AssertStmt(fits, StringImm("ValueError"), [StringImm(message)]))
    with code.when(as_index(count) > 0):  # CUDA refuses an empty grid
        with (
            code.threads(count, "blockIdx.x") as block,
            code.threads(threads, "threadIdx.x") as thread,
        ):
            code.begin()
            yield unravel(block, blocks), thread
            # Else ptxas spills a few registers where that fits one more block on a multiprocessor.
            code.add(tirx.AttrStmt(0, "tirx.launch_bounds_min_blocks_per_sm", 1, code.finish()))


@contextmanager
def each(code: Code, shape: Shape, threads: int) -> Iterator[list[Expr]]:
    """One kernel, with a thread for each index of `shape`."""
    count = volume(shape)
    with launch(code, [ceil_div(count, threads)], threads) as ((block,), thread):
        with code.when(block * threads + thread < count):
            yield unravel(block * threads + thread, shape)


def barrier(code: Code) -> None:
    code.add(tirx.Evaluate(tirx.call_intrin("int32", "tirx.tvm_storage_sync", StringImm("shared"))))
