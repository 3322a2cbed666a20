"""Loops that the CPU rules share: over threads, and over vectors."""

from collections.abc import Iterator
from contextlib import contextmanager

from tvm import tirx
from tvm.ir import Expr, StringImm

from schedules.kernel.code import Code, nodes_in
from schedules.kernel.estimate import estimate
from schedules.kernel.knobs import Knobs
from topi_ext.language.expressions import dtype_of
from topi_ext.language.sizes import Shape, Size, least, same

# Fewer steps than this take less time than waking the other threads.
_LEAST_PARALLEL_WORK = 16_384
# With this many tasks, threads get even shares.
_ENOUGH_TASKS = 128
_STEPS = (tirx.Add, tirx.Sub, tirx.Mul, tirx.Div, tirx.Select)
_MOST_STEPS_OF_A_SHORT_FORMULA = 8  # a bias, a residual and a clamp, but no exponential
# It makes no instruction, and LLVM may not copy it. TVM's loops take no hints for LLVM.
_UNIQUE = """
declare void @llvm.sideeffect()
define i32 @topi_ext_unique() alwaysinline {
  call void @llvm.sideeffect() noduplicate
  ret i32 0
}
"""


def is_worth_threads(sizes: Shape, knobs: Knobs) -> bool:
    """Whether work of the product of `sizes` goes to all threads. Unknown amounts do."""
    is_large = any(not isinstance(s, int) for s in sizes) or estimate(sizes) >= _LEAST_PARALLEL_WORK
    return bool(knobs.choose("parallel", int(is_large), (0, 1)))


@contextmanager
def tasks(code: Code, shape: Shape, parallel: bool) -> Iterator[list[Expr]]:
    """Loops over `shape`, of which enough outer ones are fused to be shared among the threads."""

    def is_enough(sizes: Shape) -> bool:
        batch, *rest = sizes  # a symbolic first axis is a batch, which is often 1
        return estimate([batch if isinstance(batch, int) else 1, *rest]) >= _ENOUGH_TASKS

    parallel = parallel and not code.is_in_one_thread
    outer = next((n for n in range(1, len(shape)) if is_enough(shape[:n])), len(shape)) * parallel
    with (
        code.fused(shape[:outer], tirx.ForKind.PARALLEL) as task,
        code.loops(shape[outer:]) as rest,
    ):
        yield [*task, *rest]


def keep_rolled(code: Code) -> None:
    """LLVM then unrolls none of the open loops, which saves compiling code that seldom runs."""
    call = tirx.Evaluate(tirx.call_extern("int32", "topi_ext_unique"))
    code.add(tirx.AttrStmt(0, "pragma_import_llvm", StringImm(_UNIQUE), call))


def is_long_formula(value: Expr) -> bool:
    """Its steps wait for each other, unless those of several vectors alternate."""
    steps = sum("float" in dtype_of(step) for step in nodes_in(value, _STEPS))
    return steps > _MOST_STEPS_OF_A_SHORT_FORMULA


def vector_width(extent: int, widest: int, lanes: int) -> int:
    """The widest power of two that covers `extent` with the least overlap."""
    fitting = [1 << n for n in range(widest.bit_length()) if 1 << n <= extent]
    return min(fitting, key=lambda width: (-(-extent // width) * (max(width, lanes) + 1), -width))


def vector_start(code: Code, step: Expr, width: int, extent: Size) -> Size:
    """Where a vector starts. The last overlaps the one before it, so that none is ragged."""
    if same(extent % width, 0):
        return step * width
    return code.let(least(step * width, extent - width), extent - width + 1)


def share(total: Size, parts: Size, part: Size) -> Size:
    """Where `part` starts, when `total` items are dealt evenly into `parts`."""
    return part * total // parts


def zeros(code: Code, width: int) -> tirx.Buffer:
    """One vector of float32 totals."""
    memory = code.allocate(width, "float32")
    with code.vector(width) as lane:
        code.store(memory, lane, tirx.const(0, "float32"))
    return memory


def sum_of_lanes(code: Code, memory: tirx.Buffer, width: int) -> Expr:
    for half in (width >> n for n in range(1, width.bit_length())):
        with code.vector(half) as lane:
            code.store(memory, lane, code.load(memory, lane) + code.load(memory, half + lane))
    return code.named(code.load(memory, 0))
