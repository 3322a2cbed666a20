"""A thread's run of neighbouring results, through the epilogue to memory, in wide accesses."""

from collections.abc import Callable

import numpy as np
from tvm import tirx
from tvm.ir import Call, Expr, TensorLoad, Var

from schedules.cuda.intrinsics import CHUNK_BYTES, address, move
from schedules.kernel.access import is_aligned_copy, uses
from schedules.kernel.code import Code, nodes_in, substituted
from schedules.kernel.inlining import is_branch
from topi_ext.language.expressions import mapped
from topi_ext.language.sizes import Size, as_index, same

_LEAST_BYTES = 4  # of a wide access


def store_run(
    code: Code,
    memory: tirx.Buffer,
    position: Callable[[Expr], Expr],
    result: Callable[[Expr], Expr],
    first: Expr,
    columns: Size,
    count: int,
) -> None:
    """Of the `count` results from the column `first` on, those that exist."""
    lane = code.index(count)
    target = code.load(memory, position(lane))
    if not (same(columns % count, 0) and _is_wide(target, lane, count)):
        with code.unrolled(count) as lane, code.when(first + lane < columns):
            code.store(memory, position(lane), result(lane))
        return
    with code.when(first < columns):
        value = _with_wide_loads(code, result(lane), lane, count)
        run = code.allocate(count, str(memory.dtype))
        with code.unrolled(count) as each:
            code.store(run, each, substituted(value, {lane: each}))
        _move_run(code, target, lane, run, count, is_store=True)


def _is_wide(load: TensorLoad, lane: Var, count: int) -> bool:
    dtype = str(load.source.dtype)
    itemsize = np.dtype(dtype).itemsize
    at_once = min(count, CHUNK_BYTES // itemsize)
    fits = dtype != "bool" and at_once * itemsize >= _LEAST_BYTES
    return fits and is_aligned_copy(load, lane, at_once)


def _move_run(
    code: Code, load: TensorLoad, lane: Var, run: tirx.Buffer, count: int, is_store: bool
) -> None:
    itemsize = np.dtype(str(run.dtype)).itemsize
    at_once = min(count, CHUNK_BYTES // itemsize)
    for first in range(0, count, at_once):
        index = code.simplify(substituted(load.indices[0], {lane: as_index(first)}))
        far, near = address(load.source, index), address(run, first)
        move(code, *((far, near) if is_store else (near, far)), at_once * itemsize)


def _with_wide_loads(code: Code, value: Expr, lane: Var, count: int) -> Expr:
    """`value`, with the bias and the residuals that it reads fetched beforehand."""

    def fetched(load: TensorLoad) -> Expr:
        if load.source.scope() != "global" or not _is_wide(load, lane, count) or uses(load, names):
            return load
        run = code.allocate(count, str(load.source.dtype))
        _move_run(code, load, lane, run, count, is_store=False)
        return code.load(run, lane)

    names = [let.var for let in nodes_in(value, tirx.Let)]
    if any(map(is_branch, nodes_in(value, Call))):  # a load may be safe only in its branch
        return value
    return mapped(value, (TensorLoad, fetched))
