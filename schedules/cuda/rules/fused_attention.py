"""Attention in one kernel, on tensor cores. A warp takes 16 queries, and some keys at a time.

Its scores stay in registers. Each query's sums are scaled down whenever its peak score rises.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

from tvm import te, tirx
from tvm.ir import Expr

from schedules.cuda import intrinsics
from schedules.cuda.gemm.arithmetics import instruction_for
from schedules.cuda.gemm.staging import BANK_CHUNKS, Shelf, in_place, packed, shares, stage_chunk
from schedules.cuda.gemm.storing import store_run
from schedules.cuda.gemm.warp_core import TOTALS
from schedules.cuda.gpu import WARP, Gpu
from schedules.cuda.intrinsics import CHUNK_BYTES, CHUNK_WORDS, address
from schedules.cuda.launch import barrier, launch
from schedules.instructions import Instruction
from schedules.kernel.code import Code
from schedules.kernel.estimate import estimate
from schedules.kernel.knobs import Knobs
from schedules.kernel.nest import Nest
from schedules.patterns.attention import Attention
from topi_ext.language.sizes import Shape, Size, as_index, ceil_div, least, same
from topi_ext.language.stage import key_of
from topi_ext.narrow.attention import rounded_to
from topi_ext.scalars.arithmetic import constant, is_nan

WIDEST_HEAD = 128  # by a thread's registers
_QUERIES = 16  # of a warp
_KEYS = (16, 32, 64)
_ZERO, _ONE, _HIDDEN = (constant(number, "float32") for number in (0, 1, -math.inf))


def in_one_kernel(nest: Nest, knobs: Knobs) -> bool:
    gpu = Gpu.of(nest.kernel.target)
    attention = Attention.of(nest.stage)
    row = attention and instruction_for(attention.scoring, gpu, any_depth=True)
    if not attention or not row or not row.types or row.types.total != "float32":
        return False
    (depth,), width = attention.scoring.depth, attention.mixing.columns
    kind = "tf32" if row.needs_tf32 else row.types.right
    is_alike = attention.kind == kind and attention.mixing.types.right == row.types.right
    if not is_alike or not all(isinstance(n, int) and 0 < n <= WIDEST_HEAD for n in (depth, width)):
        return False
    chunks = sum(_shelved(size, row) for size in (depth, width))
    fitting = [keys for keys in _KEYS if 2 * keys * chunks * CHUNK_BYTES <= gpu.shared_bytes]
    if not fitting:
        return False
    enough = [keys for keys in fitting if keys >= estimate(attention.mixing.depth)]
    keys = knobs.choose("keys", min(enough, default=fitting[-1]), fitting)
    counts = [count for count in (1, 2, 4, 8) if count * WARP <= gpu.block]
    needed = ceil_div(estimate(attention.mixing.row_shape), _QUERIES)
    warps = knobs.choose("warps", max(n for n in counts if n <= max(min(needed, 4), 1)), counts)
    bands = ceil_div(attention.mixing.rows, warps * _QUERIES)
    code = nest.kernel.code
    with launch(code, [*attention.mixing.batch, bands], warps * WARP) as ((*batch, band), thread):
        first = (band * warps + thread // WARP) * _QUERIES
        _Warp(nest, attention, row, keys, warps * WARP, thread, batch, first).write()
    return True


def _shelved(size: int, row: Instruction) -> int:
    """The chunks of a shelf's row. With fewer, TF32's values would share banks."""
    chunks = ceil_div(size, row.terms)
    return 4 if chunks <= 4 and not row.needs_tf32 else ceil_div(chunks, BANK_CHUNKS) * BANK_CHUNKS


@dataclass
class _Warp:
    """One thread's part. Of each 8 columns it has two, in two rows that lie 8 apart."""

    nest: Nest
    attention: Attention
    row: Instruction
    keys: int
    threads: int
    thread: Expr
    batch: Shape
    first_query: Expr

    def __post_init__(self) -> None:
        assert self.row.types
        self.code: Code = self.nest.kernel.code
        self.dtype = self.row.types.right
        self.lane = self.thread % WARP
        (self.depth,), (self.count,) = self.attention.scoring.depth, self.attention.mixing.depth
        self.width = self.attention.mixing.columns
        self.steps = ceil_div(self.depth, 2 * self.row.terms)  # instructions along a head
        self.across = 2 * ceil_div(self.width, 16)  # instructions across the values

    def write(self) -> None:
        code = self.code
        key_shelf = Shelf.of(code, 2 * self.keys, _shelved(self.depth, self.row))
        value_shelf = Shelf.of(code, 2 * self.keys, _shelved(self.width, self.row))
        turns = ceil_div(self.count, self.keys)

        kernel, terms = self.nest.kernel, self.row.terms
        keys, values = self.attention.scoring.matrix, self.attention.mixing.matrix
        given = {**in_place(kernel, keys, terms, axis=-2), **in_place(kernel, values, terms)}

        def read(matrix: te.Tensor, *at: Expr) -> Expr:
            return kernel.evaluate(matrix(*at), {}, given)

        def start(turn: Expr) -> None:
            with code.when(turn < turns):
                self._stage(key_shelf, turn, self.depth, lambda n, i: read(keys, *self.batch, i, n))
                self._stage(
                    value_shelf, turn, self.width, lambda *at: read(values, *self.batch, *at)
                )
            intrinsics.commit_copies(code)

        start(as_index(0))
        queries = self._queries()
        sums = self._filled(self.across * TOTALS, _ZERO)
        peaks, totals = self._filled(2, _HIDDEN), self._filled(2, _ZERO)
        with code.loop(turns) as turn:
            intrinsics.await_copies(code, 0)
            barrier(code)
            start(turn + 1)
            shelved = turn % 2 * self.keys
            scores = self._scores(queries, key_shelf, shelved, turn * self.keys)
            self._make_powers(scores, peaks, totals, sums)
            self._mix(scores, value_shelf, shelved, sums)
        self._store(sums, totals)

    def _filled(self, count: int, value: Expr) -> tirx.Buffer:
        memory = self.code.allocate(count, "float32")
        with self.code.unrolled(count) as slot:
            self.code.store(memory, slot, value)
        return memory

    def _query(self, half: Size) -> Expr:
        return self.first_query + as_index(half) * 8 + self.lane // 4

    def _any_query(self, half: Size) -> Expr:
        """The last band repeats the last query."""
        return least(self._query(half), as_index(self.attention.mixing.rows) - 1)

    def _or_zero(self, index: Expr, size: int, element: Callable[[Expr], Expr]) -> Expr:
        exists = self.code.analyzer.simplify(index < size)
        return tirx.if_then_else(exists, element(index), constant(0, self.dtype))

    def _stage(self, shelf: Shelf, turn: Expr, size: int, read: Callable[..., Expr]) -> None:
        terms = self.row.terms
        with shares(self.code, self.keys * shelf.chunks, self.thread, self.threads) as number:
            line, chunk = number // shelf.chunks, number % shelf.chunks
            key = turn * self.keys + line

            def element(lane: Expr) -> Expr:
                index = chunk * terms + lane
                is_whole = size % terms == 0
                return (
                    read(key, index)
                    if is_whole
                    else self._or_zero(index, size, lambda i: read(key, i))
                )

            exists = te.all(key < self.count, chunk * terms < size)
            shared = shelf.address(turn % 2 * self.keys + line, chunk)
            stage_chunk(self.code, shared, element, self.dtype, exists)

    def _queries(self) -> tirx.Buffer:
        """Straight from memory, since each is read once."""
        code, terms = self.code, self.row.terms
        each = terms // CHUNK_WORDS
        given = in_place(self.nest.kernel, self.attention.scoring.left_operand, terms)
        words = code.allocate(4 * self.steps, "uint32")
        with code.unrolled(4 * self.steps) as word:

            def element(index: Expr) -> Expr:
                query = self._any_query(word % 2)
                return self.attention.scoring.left(
                    self.nest.kernel, self.batch, 0, query, [index], given
                )

            first = word // 2 * terms + self.lane % 4 * each
            parts = [self._or_zero(first + i, self.depth, element) for i in range(each)]
            code.store(words, word, packed(parts))
        return words

    def _scores(
        self, queries: tirx.Buffer, shelf: Shelf, shelved: Expr, first: Expr
    ) -> tirx.Buffer:
        code, lane, attention = self.code, self.lane, self.attention
        scores = self._filled(self.keys // 8 * TOTALS, _ZERO)
        with code.unrolled(self.steps) as step, code.unrolled(self.keys // 16) as j:
            b = code.allocate(4, "uint32")
            line = shelved + j * 16 + lane // 16 * 8 + lane % 8
            intrinsics.load_fragments(
                code, address(b, 0), shelf.address(line, 2 * step + lane // 8 % 2)
            )
            for half in (0, 1):
                sums = address(scores, (2 * j + half) * TOTALS)
                intrinsics.multiply(
                    code, self.row, sums, address(queries, 4 * step), address(b, 2 * half)
                )
        with code.unrolled(self.keys // 8 * TOTALS) as slot:
            key = first + slot // TOTALS * 8 + lane % 4 * 2 + slot % 2
            at = [*self.batch, self._any_query(slot // 2 % 2), key]
            given = {key_of(attention.scoring.stage): lambda _: code.load(scores, slot)}
            score = self.nest.kernel.value(attention.scores, at, given)
            is_whole = same(self.count % self.keys, 0)
            code.store(
                scores,
                slot,
                score if is_whole else tirx.if_then_else(key < self.count, score, _HIDDEN),
            )
        return scores

    def _over_the_row(self, value: Expr, combine: Callable[[Expr, Expr], Expr]) -> Expr:
        """Four lanes share a row."""
        for bit in (1, 2):
            value = self.code.named(combine(value, intrinsics.swapped(self.code, value, bit)))
        return value

    def _make_powers(
        self, scores: tirx.Buffer, peaks: tirx.Buffer, totals: tirx.Buffer, sums: tirx.Buffer
    ) -> None:
        """A peak passes over NaN, whose power then spoils the total."""
        code = self.code
        with code.unrolled(2) as half:
            old = code.named(code.load(peaks, half))
            own = code.variable(old)
            with code.unrolled(self.keys // 4) as i:
                own.set(tirx.Max(own.value, code.load(scores, _slot(i, half))))
            peak = self._over_the_row(code.named(own.value), tirx.Max)
            shift = code.named(tirx.Select(tirx.EQ(peak, _HIDDEN), _ZERO, peak))
            fading = code.named(intrinsics.quick_exp(tirx.Sub(old, shift)))
            code.store(peaks, half, peak)
            own.set(_ZERO)
            with code.unrolled(self.keys // 4) as i:
                power = intrinsics.quick_exp(tirx.Sub(code.load(scores, _slot(i, half)), shift))
                code.store(scores, _slot(i, half), power)
                own.set(tirx.Add(own.value, code.load(scores, _slot(i, half))))
            code.store(totals, half, tirx.Add(tirx.Mul(code.load(totals, half), fading), own.value))
            with code.unrolled(2 * self.across) as i:
                code.store(sums, _slot(i, half), tirx.Mul(code.load(sums, _slot(i, half)), fading))

    def _mix(self, powers: tirx.Buffer, shelf: Shelf, shelved: Expr, sums: tirx.Buffer) -> None:
        code, lane = self.code, self.lane
        taken = 2 * self.row.terms  # keys, by one instruction

        def rounded(slot: Expr) -> Expr:
            return rounded_to(self.attention.kind, code.load(powers, slot))

        with code.unrolled(self.keys // taken) as step:
            a, first = code.allocate(4, "uint32"), shelved + step * taken
            for word in range(4):
                # TF32 wants a lane's two keys four apart. Its values are read to match instead.
                slots = (
                    [4 * step + word % 2 * 2 + word // 2]
                    if self.row.needs_tf32
                    else [8 * step + 2 * word + i for i in (0, 1)]
                )
                code.store(a, word, packed(list(map(rounded, slots))))
            with code.unrolled(self.across // 2) as j:
                b = code.allocate(4, "uint32")
                if self.row.needs_tf32:
                    for word in range(4):
                        chunk = 4 * j + word // 2 * 2 + lane // 16
                        start = shelf.word(first + lane % 4 * 2 + word % 2, chunk)
                        index = start + (lane // 4 % 4).astype("int32")
                        code.store(b, word, tirx.BufferLoad(shelf.memory, [index]))
                else:
                    source = shelf.address(first + lane % 16, 2 * j + lane // 16)
                    intrinsics.load_fragments(code, address(b, 0), source, transposes=True)
                for half in (0, 1):
                    own = address(sums, (2 * j + half) * TOTALS)
                    intrinsics.multiply(code, self.row, own, address(a, 0), address(b, 2 * half))

    def _store(self, sums: tirx.Buffer, totals: tirx.Buffer) -> None:
        code, nest, attention = self.code, self.nest, self.attention
        with code.unrolled(2) as half:
            total = self._over_the_row(code.named(code.load(totals, half)), tirx.Add)
            factor = code.named(tirx.Div(_ONE, total))
            voids = [tirx.EQ(total, _ZERO)] * attention.zeroes_hidden_rows
            voids += [is_nan(total)] * attention.zeroes_nan_rows
            query = self._query(half)
            with code.when(query < attention.mixing.rows), code.unrolled(self.across) as j:
                first = j * 8 + self.lane % 4 * 2

                def index(lane: Expr) -> Shape:
                    return [*self.batch, query, first + lane]

                def result(lane: Expr) -> Expr:
                    value = tirx.Mul(code.load(sums, _slot(2 * j + lane, half)), factor)
                    return nest.epilogue(
                        index(lane), tirx.Select(te.any(*voids), _ZERO, value) if voids else value
                    )

                store_run(
                    code,
                    nest.memory,
                    lambda i: nest.position(index(i)),
                    result,
                    first,
                    self.width,
                    2,
                )


def _slot(column: Expr, half: Expr) -> Expr:
    """Of a lane's `column`th total in one of its two rows."""
    return column // 2 * TOTALS + half * 2 + column % 2
