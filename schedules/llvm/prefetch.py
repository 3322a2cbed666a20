"""Hints that start memory on its way to the cache. An address out of bounds is harmless."""

import numpy as np
from tvm import tirx
from tvm.ir import Expr, TensorLoad, Var

from schedules.kernel.code import Code, nodes_in
from schedules.kernel.estimate import estimate
from schedules.kernel.nest import InnerNest, Nest
from schedules.llvm.cpu import CACHE_LINE, Cpu
from topi_ext.language.expressions import dtype_of
from topi_ext.language.sizes import Shape, Size, same

# As llvm.prefetch takes them: whether to write, the locality, and that it is data.
_TO_READ = (0, 2, 1)  # into the second-level cache
_TO_WRITE = (1, 3, 1)  # which also takes the line from any other core that has read it


def fetch(
    code: Code, buffer: tirx.Buffer, start: Size, count: int, hint: tuple[int, ...] = _TO_READ
) -> None:
    """`count` elements from `start` on."""
    for line in range(0, count, CACHE_LINE // np.dtype(str(buffer.dtype)).itemsize):
        address = tirx.address_of(code.load(buffer, start + line))
        code.add(tirx.Evaluate(tirx.call_intrin("void", "tirx.prefetch", address, *hint)))


def fetch_reads(code: Code, value: Expr, count: int) -> None:
    """`count` elements from each place that `value` reads."""
    for load in nodes_in(value, TensorLoad):
        if len(nodes_in(load, TensorLoad)) == 1 and not nodes_in(value, tirx.Let):
            fetch(code, load.source, load.indices[0], count)


def result_is_far(nest: Nest) -> bool:
    """Whether its memory may be in another core's cache, or is too large for the cores' own."""
    if Cpu.of(nest.kernel.target).cores > 1:  # a strip's target has one
        return True
    while isinstance(nest, InnerNest):
        nest = nest.outer
    cpu = Cpu.of(nest.kernel.target)
    itemsize = np.dtype(dtype_of(nest.output)).itemsize
    return estimate(nest.shape) * itemsize > cpu.cores * cpu.level2_bytes


def fetch_result(nest: Nest, at: Shape, count: int) -> None:
    """Where `count` results from `at` on will go, and the residuals that their epilogue reads."""
    code = nest.kernel.code
    value = nest.epilogue(at, Var("sum", dtype_of(nest.stage)))
    position = code.simplify(nest.position(at))
    fetch(code, nest.memory, position, count, _TO_WRITE)
    for load in nodes_in(value, TensorLoad):
        if same(load.indices[0], position):
            fetch(code, load.source, position, count)
