"""Windows over a channels-last image, as of depthwise convolution and pooling.

A run of pixels along a row is worked out together, so that they share their loads.
"""

import itertools
from collections.abc import Callable, Sequence

import tvm_ffi
from tvm import tirx
from tvm.ir import Expr

from schedules.kernel.access import strides
from schedules.kernel.code import substituted
from schedules.kernel.knobs import Knobs
from schedules.kernel.nest import Nest
from schedules.llvm.cpu import Cpu
from schedules.llvm.loops import is_worth_threads, tasks, vector_start
from schedules.patterns.reduction import Reduction
from topi_ext.language.expressions import dtype_of
from topi_ext.language.sizes import Shape, Size, ceil_div, least, same

_WIDEST_WINDOW = 11  # a run is written out tap by tap, so a wider one would be too much code
_WIDEST_DILATION = 2  # with a wider one, a run shares few loads
_SHORTEST_RUN, _LONGEST_RUN = 4, 8  # by default: shorter ones share few loads
_RUN_WITHOUT_WEIGHTS = 2  # pooling waits on memory, which a longer run reads out of order
_LONGEST_TUNED_RUN = 14
_SPARE_REGISTERS = 2  # beside the totals and a row of weights


def in_runs(nest: Nest, knobs: Knobs) -> bool:
    if not nest.is_reduction or not _is_stencil(nest):
        return False
    code = nest.kernel.code
    cpu = Cpu.of(nest.kernel.target)
    reduction = Reduction(nest)
    *outer, width, channels = nest.shape
    lanes = cpu.lanes(dtype_of(nest.stage))
    most = _longest_run(reduction, cpu)
    runs = range(2, min(width, _LONGEST_TUNED_RUN) + 1)
    run = knobs.choose("run", ceil_div(width, ceil_div(width, most)), runs)
    starts = [min(step * run, width - run) for step in range(ceil_div(width, run))]
    parallel = is_worth_threads([*nest.shape, *reduction.sample.extents], knobs)
    stretches = [list(s) for _, s in itertools.groupby(starts, _border_of(nest, run))]
    with tasks(code, outer, parallel) as row:
        for first, *rest in stretches:
            last = max([first, *rest])
            with code.loops([1 + len(rest), ceil_div(channels, lanes)]) as (step, part):
                x = first + code.let(least(step * run, last - first), last - first + 1)
                _write_run(nest, row, x, run, vector_start(code, part, lanes, channels), lanes)
    return True


def _longest_run(reduction: Reduction, cpu: Cpu) -> int:
    at, _, extents, term = reduction.sample
    if 0 not in strides(term, at[-2]):  # no load serves every pixel
        return _RUN_WITHOUT_WEIGHTS
    return max(min(cpu.registers - extents[-1] - _SPARE_REGISTERS, _LONGEST_RUN), _SHORTEST_RUN)


def _is_stencil(nest: Nest) -> bool:
    """Whether pixels that lie near each other along the row read the same elements."""
    reduction = Reduction(nest)
    shape = nest.shape
    if len(shape) < 3 or not reduction.is_plain or not reduction.is_even_along(range(len(shape))):
        return False
    at, k, extents, term = reduction.sample
    sizes = [*shape[-2:], extents[-1]]
    lanes = Cpu.of(nest.kernel.target).lanes(dtype_of(nest.stage))
    if not all(isinstance(size, int) and size > 1 for size in sizes) or shape[-1] < lanes:
        return False
    if (
        extents[-1] > _WIDEST_WINDOW
        or reduction.is_long_sum
        or reduction.is_data_dependent()
        or reduction.lane_axis() != len(shape) - 1
    ):
        return False
    steps = zip(strides(term, at[-2]), strides(term, k[-1]), strict=True)
    return any(
        pixel and tap and (pixel % tap == 0 or tap == _WIDEST_DILATION * pixel)
        for pixel, tap in steps
    )


def _border_of(nest: Nest, run: int) -> Callable[[int], int]:
    """For a run's start: -1 if no tap falls off the row, as in all the runs between the ends."""
    reduction = Reduction(nest)
    code = nest.kernel.code
    at, k, extents, _ = reduction.sample
    condition, _ = reduction.guarded_terms(at, k)

    def guard(x: int, tap: int) -> Expr:
        values = {at[-2]: tirx.const(x, "int64"), k[-1]: tirx.const(tap, "int64")}
        return code.analyzer.simplify(substituted(condition, values))

    def border(start: int) -> int:
        ends = guard(start, 0), guard(start + run - 1, extents[-1] - 1)
        return start if any(isinstance(e, tirx.IntImm) and not e.value for e in ends) else -1

    return border


def _write_run(nest: Nest, row: Shape, x: Size, run: int, channel: Expr, lanes: int) -> None:
    code = nest.kernel.code
    reduction = Reduction(nest)
    *rows, taps = reduction.sample.extents
    totals = reduction.allocate(run * lanes)
    lane = code.index(lanes)
    with code.unrolled(run) as pixel, code.vector(lanes) as each:
        reduction.reset(totals, pixel * lanes + each, [*row, x, channel])
    with code.loops(rows) as k:
        # The terms whose guards are alike, most often all, share a branch, and so their loads.
        branches: list[tuple[Expr, list[tuple[int, Sequence[Expr]]]]] = []
        for pixel, tap in itertools.product(range(run), range(taps)):
            guard, terms = reduction.guarded_terms([*row, x + pixel, channel + lane], [*k, tap])
            if tvm_ffi.structural_equal(terms[0], reduction.identity):  # a tap in the padding
                continue
            if not branches or not same(branches[-1][0], guard):
                branches.append((guard, []))
            branches[-1][1].append((pixel, terms))
        for guard, updates in branches:
            with code.branch(guard):
                for pixel, (term,) in updates:
                    with code.vector(lanes) as each:
                        reduction.combine(
                            totals, pixel * lanes + each, [substituted(term, {lane: each})]
                        )
    with code.unrolled(run) as pixel, code.vector(lanes) as each:
        reduction.finish(totals, pixel * lanes + each, [*row, x + pixel, channel + each])
