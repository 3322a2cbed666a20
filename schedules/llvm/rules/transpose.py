"""Stages that read along one axis and write along another, a square of vectors at a time."""

from collections.abc import Callable, Sequence

from tvm import tirx
from tvm.ir import Expr

from schedules.kernel.access import is_contiguous
from schedules.kernel.code import Code
from schedules.kernel.estimate import estimate
from schedules.kernel.knobs import Knobs
from schedules.kernel.nest import Nest
from schedules.llvm.cpu import Cpu
from schedules.llvm.loops import is_worth_threads, tasks, vector_start
from topi_ext.language.expressions import dtype_of
from topi_ext.language.sizes import Shape, as_index, ceil_div, is_one
from topi_ext.tensor.movement import replaced

_LARGEST_SIDE = 8  # so that a square, and the rows being shuffled, fit 16 registers
_SIDE_OF_BYTES = 16  # a whole register: LLVM shuffles half of one with slow instructions


def in_squares(nest: Nest, knobs: Knobs) -> bool:
    kernel = nest.kernel
    code = nest.kernel.code
    shape = nest.shape
    dtype = dtype_of(nest.stage)
    side = square_side(Cpu.of(kernel.target), dtype)
    varying = [axis for axis, size in enumerate(shape) if not is_one(size)]
    wide = [axis for axis in varying if estimate([shape[axis]]) >= side]
    if nest.is_reduction or dtype == "bool" or len(wide) < 2 or wide[-1] != varying[-1]:
        return False
    at = [code.index(size) for size in shape]
    value = kernel.value(nest.stage, at)
    written = wide[-1]
    read = next((axis for axis in wide[:-1] if is_contiguous(value, at[axis])), None)
    if read is None:
        return False
    if (
        dtype in ("uint8", "int8")
        and min(estimate([shape[a]]) for a in (read, written)) >= _SIDE_OF_BYTES
    ):
        side = _SIDE_OF_BYTES

    # A band of the written axis fills whole cache lines, and its reads are few enough to prefetch.
    most = shape[written] // side if isinstance(shape[written], int) else 2
    squares = min(knobs.choose("squares", 4, (1, 2, 4, 8)), most)
    fits = tirx.all(as_index(shape[read]) >= side, as_index(shape[written]) >= squares * side)
    with code.when(fits):
        _write_squares(nest, knobs, read, written, squares, side)
    if not isinstance(shape[read], int) or not isinstance(shape[written], int):
        with code.when(tirx.Not(fits)), tasks(code, shape, is_worth_threads(shape, knobs)) as at:
            nest.store(at, kernel.value(nest.stage, at))
    return True


def _write_squares(
    nest: Nest, knobs: Knobs, read: int, written: int, squares: int, side: int
) -> None:
    kernel = nest.kernel
    code = nest.kernel.code
    shape = nest.shape
    dtype = dtype_of(nest.stage)
    others = replaced(replaced(shape, read, 1), written, 1)
    steps = [ceil_div(shape[written], squares * side), ceil_div(shape[read], side)]
    with tasks(code, [*others, *steps], is_worth_threads(shape, knobs)) as (*at, band, step):
        band_start = vector_start(code, band, squares * side, shape[written])
        row = vector_start(code, step, side, shape[read])
        with code.loop(squares) as square:
            column = band_start + square * side

            def index(down: Expr, across: Expr) -> Shape:
                return replaced(replaced(at, read, row + down), written, column + across)

            transpose_square(
                code,
                side,
                dtype,
                lambda i, lane: kernel.value(nest.stage, index(lane, i)),
                lambda i, lane, value: nest.store(index(i, lane), value),
            )


def square_side(cpu: Cpu, dtype: str) -> int:
    return min(cpu.lanes(dtype), _LARGEST_SIDE)


def transpose_square(
    code: Code,
    side: int,
    dtype: str,
    read: Callable[[Expr, Expr], Expr],
    write: Callable[[Expr, Expr, Expr], None],
) -> None:
    """`write(i, j, read(j, i))`, where both are contiguous along their second index."""
    tile = code.allocate(side * side, dtype)
    with code.unrolled(side) as i, code.vector(side) as lane:
        code.store(tile, i * side + lane, read(i, lane))
    if side == _SIDE_OF_BYTES:
        _interleave(code, tile, side)
    elif (side, dtype) == (8, "float32"):
        _unpack(code, tile)
    else:
        _transpose(code, tile, side)
    with code.unrolled(side) as i, code.vector(side) as lane:
        write(i, lane, code.load(tile, i * side + lane))


def _as_rows(code: Code, tile: tirx.Buffer, side: int) -> tirx.Buffer:
    """The same memory as whole rows, since TVM may take a ramp apart into its elements."""
    whole = tirx.decl_buffer([as_index(side)], f"{tile.dtype}x{side}", scope="local", layout=None)
    code.add(tirx.DeclBuffer(whole, data=tirx.buffer_data(tile)))
    return whole


def _unpack(code: Code, tile: tirx.Buffer) -> None:
    """AVX's 24 shuffles for 8 rows of float32: of halves, of elements, and of pairs.

    The pairs move as float64, or LLVM sees through all three rounds and moves single elements.
    """
    whole = _as_rows(code, tile, 8)

    def mixed(a: Expr, b: Expr, lanes: Sequence[int], offset: int) -> Expr:
        return code.named(tirx.Shuffle([a, b], [lane + offset for lane in lanes]))

    rows = [code.named(code.load(whole, i)) for i in range(8)]
    for first in (0, 4):
        halves = [mixed(rows[i], rows[i + 4], (0, 1, 2, 3, 8, 9, 10, 11), first) for i in range(4)]
        for second in (0, 2):
            zips = (
                mixed(halves[i], halves[i + 1], (0, 8, 1, 9, 4, 12, 5, 13), second) for i in (0, 2)
            )
            upper, lower = (code.named(tirx.reinterpret("float64x4", row)) for row in zips)
            for third in (0, 1):
                row = tirx.reinterpret("float32x8", mixed(upper, lower, (0, 4, 2, 6), third))
                code.store(whole, first + second + third, row)


def _interleave(code: Code, tile: tirx.Buffer, side: int) -> None:
    """Each round zips the upper half's rows with the lower half's, as every CPU can with bytes."""
    whole = _as_rows(code, tile, side)
    half = side // 2
    zips = [[start + i // 2 + side * (i % 2) for i in range(side)] for start in (0, half)]
    rows = [code.named(code.load(whole, i)) for i in range(side)]
    for _ in range(side.bit_length() - 1):
        pairs = zip(rows[:half], rows[half:], strict=True)
        rows = [code.named(tirx.Shuffle(list(pair), lanes)) for pair in pairs for lanes in zips]
    for i, row in enumerate(rows):
        code.store(whole, i, row)


def _transpose(code: Code, tile: tirx.Buffer, side: int) -> None:
    """Swap blocks across the diagonal, of one element, then of two, and so on."""

    def row(i: int) -> list[Expr]:
        return [tirx.Ramp(as_index(i * side), as_index(1), side)]

    for block in (1 << n for n in range(side.bit_length() - 1)):
        upper = [lane + (side - block) * bool(lane & block) for lane in range(side)]
        for i in (i for i in range(side) if not i & block):
            loads = [tirx.BufferLoad(tile, row(at)) for at in (i, i + block)]
            pair = [tirx.Var("row", load.ty) for load in loads]
            for name, load in zip(pair, loads, strict=True):
                code.add(tirx.Bind(name, load))
            for offset in (0, block):
                mixed = tirx.Shuffle(pair, [lane + offset for lane in upper])
                code.add(tirx.BufferStore(tile, mixed, row(i + offset)))
