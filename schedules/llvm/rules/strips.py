"""A chain of stages, a cache-sized strip of rows at a time: norms, softmax and attention."""

import numpy as np
from tvm import te, tirx

from schedules.kernel.estimate import estimate
from schedules.kernel.knobs import Knobs
from schedules.kernel.nest import InnerNest, Nest
from schedules.llvm.cpu import Cpu
from schedules.llvm.loops import is_worth_threads, vector_start
from schedules.patterns.strip import Span, Strip, is_advice
from topi_ext.language.expressions import dtype_of
from topi_ext.language.sizes import ceil_div, is_one, least, shape_of
from topi_ext.language.stage import Role, note, role_of, stages_of

_SLICES = (16, 32, 64)  # channels: whole cache lines of float32
_WIDEST_DEFAULT_SLICE = 32
_SHARES = (1, 2, 4, 8, 16, 32)  # a strip takes one part in so many of the second-level cache
_OVERLAP_SHARE = 8  # strips that overlap do at most one row in so many twice


def in_strips(nest: Nest, knobs: Knobs) -> bool:
    if not is_advice(nest.stage):
        return False
    code = nest.kernel.code
    cpu = Cpu.of(nest.kernel.target)
    sizes = nest.shape[: int(note(nest.stage, "axes"))]
    if not sizes:
        _write_slices(nest, knobs, cpu)
        return True
    single = Strip(nest, [Span(0, 1)] * len(sizes))
    kept = [s for s in single.stages if s.op.reduce_axis or role_of(s) == Role.TABLE]
    row_bytes = sum(map(_bytes, [*kept, single.result]))
    # A product packs its matrix again for each strip, so its strips are longer.
    has_product = any(role_of(s) == Role.PRODUCT for s in kept)
    # Rows that are rounded to int16 pass through the cache as floats too.
    rounds_rows = any(dtype_of(s) == "int16" for s in kept)
    share = 16 if not has_product else 4 if rounds_rows else 2
    fewest_rows = 1
    if single.overlap:
        fewest_rows = int(single.overlap * knobs.choose("overlap_share", _OVERLAP_SHARE, _SHARES))
        table_bytes = max(map(_bytes, _tables_under(nest)))
        fits = table_bytes * fewest_rows <= cpu.level2_bytes * estimate(sizes)
        share *= fits or table_bytes > cpu.near_bytes
    share = knobs.choose("cache_share", share, [*[0] * has_product, *_SHARES])
    if not share:
        for table in _tables_under(nest) if single.overlap else ():
            nest.kernel.stored(table)  # or strips within these would overlap instead
        _write_whole(nest)
        return True
    room = cpu.level2_bytes // share
    rows = max(room // max(row_bytes, 1), fewest_rows)
    rows = max(min(rows, estimate(sizes) // cpu.cores), 1)
    axis = len(sizes) - 1
    while axis > 0 and isinstance(sizes[axis], int) and sizes[axis] <= rows:
        rows = rows // max(sizes[axis], 1)
        axis = axis - 1
    size = sizes[axis]
    count = ceil_div(sizes[axis], rows)
    if isinstance(size, int) and estimate(sizes[:axis]) % cpu.cores:
        count = min(ceil_div(count, cpu.cores) * cpu.cores, size)
    parallel = is_worth_threads([*sizes, ceil_div(row_bytes, 4)], knobs)
    kind = tirx.ForKind.PARALLEL if parallel else tirx.ForKind.SERIAL
    if isinstance(size, int):
        rows = ceil_div(size, count)
    with code.fused([*sizes[:axis], ceil_div(size, rows)], kind) as (*outer, step):
        if isinstance(size, int) or is_one(rows):
            span = Span(vector_start(code, step, rows, size) if rows > 1 else step, rows)
        else:
            span = Span(step * rows, code.let(least(size - step * rows, rows), rows + 1))
        spans = [*(Span(i, 1) for i in outer), span, *(Span(0, n) for n in sizes[axis + 1 :])]
        Strip(nest, spans).write(knobs)
    return True


def _bytes(tensor: te.Tensor) -> int:
    return estimate(shape_of(tensor)) * np.dtype(dtype_of(tensor)).itemsize


def _tables_under(nest: Nest) -> list[te.Tensor]:
    return [stage for stage in stages_of([nest.stage]) if role_of(stage) == Role.TABLE]


def _write_whole(nest: Nest) -> None:
    whole = nest.kernel.nest_for(nest.stage.op.input_tensors[0])
    nest.kernel.apply_rules(InnerNest.of(whole, nest, lambda at: at))


def _write_slices(nest: Nest, knobs: Knobs, cpu: Cpu) -> None:
    """Each thread takes whole slices of channels, if there are enough to go round."""
    kernel = nest.kernel
    axis = int(note(nest.stage, "axis"))
    channels = nest.shape[axis]
    spans = [Span(0, size) for size in nest.shape]
    shares = [n for n in _SLICES if isinstance(channels, int) and channels % (n * cpu.cores) == 0]
    default = max((n for n in shares if n <= _WIDEST_DEFAULT_SLICE), default=0)
    width = knobs.choose("slice", default, [0, *shares])
    if not width:
        _write_whole(nest)
        return
    with kernel.code.loop(channels // width, tirx.ForKind.PARALLEL) as step:
        spans[axis] = Span(step * width, width)
        Strip(nest, spans).write(knobs)
