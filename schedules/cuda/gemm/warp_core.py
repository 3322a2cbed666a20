"""The GEMM core on tensor cores: a pipeline of copies, from which each warp multiplies a tile."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from tvm import te, tirx
from tvm.ir import Expr

from schedules.cuda import intrinsics
from schedules.cuda.gemm.core import Run
from schedules.cuda.gemm.staging import Shelf, shares, stage_chunk
from schedules.cuda.gemm.warp_tile import STEP_CHUNKS, WarpTile
from schedules.cuda.gpu import WARP
from schedules.cuda.intrinsics import CHUNK_WORDS, address
from schedules.cuda.launch import barrier
from schedules.kernel.code import Code
from schedules.kernel.long_sums import summing
from schedules.patterns.product import ProductTypes
from topi_ext.language.sizes import Size, as_index
from topi_ext.scalars.arithmetic import constant

# (row or column within the tile, chunk of the depth, term within that) -> element.
Operand = Callable[[Expr, Expr, Expr], Expr]

TOTALS = 4  # that a lane has of one instruction's 16 rows by 8 columns
_RUN = 8  # of a row's results that lie together in one lane
_SHUFFLED = 32  # columns, among which those of four instructions are dealt to make such runs


@dataclass(frozen=True)
class WarpCore:
    """The work of one thread of a block. A sum has `chunks` chunks of terms."""

    code: Code
    tile: WarpTile
    types: ProductTypes
    thread: Expr
    chunks: Size

    def multiply(self, left: Operand, right: Operand, first: Size, steps: Size) -> tirx.Buffer:
        """This thread's sums over `steps` steps from `first`, laid out as `runs` says."""
        code, tile = self.code, self.tile
        rows = Shelf.of(code, tile.stages * tile.rows, STEP_CHUNKS)
        # By chunk and then by column, as in the panels, so eight columns are already apart.
        words = tile.stages * STEP_CHUNKS * tile.columns * CHUNK_WORDS
        columns = code.allocate(words, "uint32", "shared")
        count = tile.warp_rows * tile.warp_columns // WARP
        totals = code.allocate(count, self.types.total)
        slots = partial(code.unrolled, count)
        with slots() as slot:
            code.store(totals, slot, constant(0, self.types.total))

        def start(step: Expr) -> None:
            with code.when(step < steps):
                self._stage(left, rows, right, columns, first + step, step % tile.stages)
            intrinsics.commit_copies(code)

        with code.unrolled(tile.stages - 1) as step:
            start(step)
        with (
            summing(code, totals, slots, [steps, tile.depth]) as terms,
            terms.loop(steps, [tile.depth]) as step,
        ):
            intrinsics.await_copies(code, tile.stages - 2)
            barrier(code)  # and so every warp has left the stage that the next copies fill
            start(step + tile.stages - 1)
            self._accumulate(rows, columns, step % tile.stages, totals)
        return totals

    @contextmanager
    def runs(self) -> Iterator[Run]:
        code, tile, lane = self.code, self.tile, self.thread % WARP
        across = tile.warp_columns // 8
        with (
            code.unrolled(tile.warp_rows // 8) as i,
            code.unrolled(tile.warp_columns // _SHUFFLED) as j,
        ):

            def slot(place: Expr) -> Expr:
                instruction = i // 2 * across + j * (_SHUFFLED // 8) + place // 2
                return instruction * TOTALS + i % 2 * 2 + place % 2

            column = self._first_column + j * _SHUFFLED + lane % 4 * _RUN
            yield Run(self._first_row + i * 8 + lane // 4, column, _RUN, slot)

    @property
    def _first_row(self) -> Expr:
        across = self.tile.columns // self.tile.warp_columns
        return self.thread // WARP // across * self.tile.warp_rows

    @property
    def _first_column(self) -> Expr:
        across = self.tile.columns // self.tile.warp_columns
        return self.thread // WARP % across * self.tile.warp_columns

    def _stage(
        self, left: Operand, rows: Shelf, right: Operand, columns: tirx.Buffer, step: Expr, at: Expr
    ) -> None:
        code, tile = self.code, self.tile
        first = as_index(step) * STEP_CHUNKS

        def stage(shared: Expr, read: Operand, dtype: str, line: Expr, chunk: Expr) -> None:
            element = partial(read, line, first + chunk)
            stage_chunk(code, shared, element, dtype, te.all(first + chunk < self.chunks))

        with shares(code, tile.rows * STEP_CHUNKS, self.thread, tile.threads) as n:
            row, chunk = n // STEP_CHUNKS, n % STEP_CHUNKS
            stage(rows.address(at * tile.rows + row, chunk), left, self.types.left, row, chunk)
        with shares(code, tile.columns * STEP_CHUNKS, self.thread, tile.threads) as n:
            shared = address(columns, (at * STEP_CHUNKS * tile.columns + n) * CHUNK_WORDS)
            stage(shared, right, self.types.right, _dealt(n % tile.columns), n // tile.columns)

    def _accumulate(self, rows: Shelf, columns: tirx.Buffer, at: Expr, totals: tirx.Buffer) -> None:
        code, tile, lane = self.code, self.tile, self.thread % WARP
        down, across = tile.warp_rows // 16, tile.warp_columns // 8
        with code.unrolled(STEP_CHUNKS // 2) as half:
            a, b = code.allocate(4 * down, "uint32"), code.allocate(2 * across, "uint32")
            with code.unrolled(down) as i:
                row = at * tile.rows + self._first_row + i * 16 + lane % 16
                source = rows.address(row, 2 * half + lane // 16)
                intrinsics.load_fragments(code, address(a, 4 * i), source)
            with code.unrolled(across // 2) as j:
                chunk = at * STEP_CHUNKS + 2 * half + lane // 8 % 2
                column = self._first_column + j * 16 + lane // 16 * 8 + lane % 8
                source = address(columns, (chunk * tile.columns + column) * CHUNK_WORDS)
                intrinsics.load_fragments(code, address(b, 4 * j), source)
            with code.unrolled(down) as i, code.unrolled(across) as j:
                sums = address(totals, (i * across + j) * TOTALS)
                intrinsics.multiply(
                    code, tile.instruction, sums, address(a, 4 * i), address(b, 2 * j)
                )


def _dealt(place: Expr) -> Expr:
    """The column that shared memory holds there. A lane gets two of each instruction's eight."""
    instruction, own = place % _SHUFFLED // 8, place % 8
    return place // _SHUFFLED * _SHUFFLED + own // 2 * _RUN + instruction * 2 + own % 2
