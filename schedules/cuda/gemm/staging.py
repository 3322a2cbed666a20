"""An operand's way from global to shared memory, in chunks of 16 bytes."""

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from tvm import te, tirx
from tvm.ir import Expr

from schedules.cuda import intrinsics
from schedules.cuda.intrinsics import CHUNK_BYTES, CHUNK_WORDS, address
from schedules.kernel.access import is_aligned_copy
from schedules.kernel.code import Code, substituted
from schedules.kernel.inlining import Given, Reader, is_branch
from schedules.kernel.writer import Kernel
from topi_ext.language.expressions import dtype_of, is_read
from topi_ext.language.sizes import Size, as_index, ceil_div, ravel, same, shape_of, unravel
from topi_ext.language.stage import Key, key_of
from topi_ext.scalars.arithmetic import constant
from topi_ext.tensor.movement import is_reshape

BANK_CHUNKS = 8  # that lie side by side across all the banks


def terms_in_chunk(dtype: str) -> int:
    return CHUNK_BYTES // np.dtype(dtype).itemsize


@dataclass(frozen=True)
class Shelf:
    """Rows of chunks in shared memory. Eight rows' chunks of one number lie in different banks."""

    memory: tirx.Buffer
    chunks: int  # in a row: 4, or a multiple of 8

    @classmethod
    def of(cls, code: Code, rows: int, chunks: int) -> "Shelf":
        return cls(code.allocate(rows * chunks * CHUNK_WORDS, "uint32", "shared"), chunks)

    def word(self, row: Expr, chunk: Size) -> Expr:
        """In 32 bits from the start, since no pass can bound an exclusive or to narrow it."""
        row, chunk = (as_index(index).astype("int32") for index in (row, chunk))
        turn = row & 7 if self.chunks >= BANK_CHUNKS else (row >> 1) & 3
        return (row * self.chunks + (chunk ^ turn)) * CHUNK_WORDS

    def address(self, row: Expr, chunk: Size) -> Expr:
        return address(self.memory, self.word(row, chunk))


@contextmanager
def shares(code: Code, count: int, thread: Expr, threads: int) -> Iterator[Expr]:
    """Each of this thread's chunks, of `count` in all."""
    with code.unrolled(ceil_div(count, threads)) as turn:
        with code.when(turn * threads + thread < count):
            yield turn * threads + thread


def stage_chunk(
    code: Code, shared: Expr, element: Callable[[Expr], Expr], dtype: str, exists: Expr
) -> None:
    """Start to copy a chunk's elements if they lie together in memory, or else gather them now.

    A chunk that does not exist holds zeros, or for integers whatever the padding does.
    """
    terms = terms_in_chunk(dtype)
    lane = code.index(terms)
    value = element(lane)
    exists = code.analyzer.simplify(exists)
    tests, fills, load = [exists], set(), value
    while is_branch(load) and isinstance(load.args[2], tirx.FloatImm | tirx.IntImm):
        tests.append(load.args[0])
        fills.add(int(np.full(terms, load.args[2].value, dtype).view("uint32")[0]))
        load = load.args[1]
    is_one_fill = fills <= {0} or (len(fills) == 1 and "int" in dtype)
    if is_one_fill and is_aligned_copy(value, lane, terms):
        first = {lane: as_index(0)}
        is_there = code.named(substituted(te.all(*tests), first))
        index = tirx.Select(
            is_there, code.simplify(substituted(load.indices[0], first)), as_index(0)
        )
        intrinsics.copy(code, shared, address(load.source, index), is_there, max(fills, default=0))
        return
    words = code.allocate(CHUNK_WORDS, "uint32")
    with code.unrolled(CHUNK_WORDS) as word:
        each = terms // CHUNK_WORDS
        parts = [substituted(value, {lane: word * each + i}) for i in range(each)]
        code.store(words, word, tirx.if_then_else(exists, packed(parts), constant(0, "uint32")))
    intrinsics.move(code, shared, address(words, 0), CHUNK_BYTES)


def in_place(kernel: Kernel, operand: te.Tensor, terms: int, axis: int = -1) -> Given:
    """How to read through reshapes that would be stored, if chunks along `axis` stay whole."""
    given: dict[Key, Reader] = {}
    whole, sizes = operand, shape_of(operand)

    def through(reshaped: te.Tensor, at: Sequence[Expr]) -> Expr:
        """By chunks, so that it is plain that a chunk's terms stay together."""
        (source,) = reshaped.op.input_tensors
        *outer, last = shape_of(source)
        position, simplify = ravel(at, shape_of(reshaped)), kernel.code.simplify
        *index, chunk = unravel(simplify(position // terms), [*outer, last // terms])
        return kernel.evaluate(
            source(*index, chunk * terms + simplify(position % terms)), {}, given
        )

    while isinstance(operand.op, te.ComputeOp) and key_of(operand) not in kernel.memory:
        if is_reshape(operand) and same(shape_of(operand.op.input_tensors[0])[-1] % terms, 0):
            given[key_of(operand)] = functools.partial(through, operand)
        elif not (kernel.is_inlined(operand) and is_read(operand.op.body[0])):
            return {}
        operand = operand.op.body[0].args[0]
    lane = kernel.code.index(terms)
    at = [kernel.code.index(size) for size in sizes]
    at[axis] = kernel.code.index(ceil_div(sizes[axis], terms)) * terms + lane
    is_whole = given and is_aligned_copy(kernel.evaluate(whole(*at), {}, given), lane, terms)
    return given if is_whole else {}


def packed(elements: list[Expr]) -> Expr:
    """As one word, with the first in its lowest bits."""
    bits = 8 * np.dtype(dtype_of(elements[0])).itemsize
    words = (tirx.reinterpret(f"uint{bits}", x).astype("uint32") for x in elements)
    shifted = (word << tirx.const(bits * i, "uint32") for i, word in enumerate(words))
    return functools.reduce(operator.or_, shifted)
