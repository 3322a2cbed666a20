"""Writing TIR statements: loops, conditions and stores, as nested `with` blocks."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import tvm
import tvm_ffi
from tvm import tirx
from tvm.ir import Expr, Range, Var

from topi_ext.language.expressions import mapped
from topi_ext.language.sizes import (
    Shape,
    Size,
    as_index,
    greatest,
    is_one,
    simplified,
    unravel,
    volume,
)

_ALIGNMENT = 64  # a cache line, and the widest vector
_ALIGNMENT_ON_GPU = 16  # its widest load; with more, nvcc leaves some arrays out of the registers
_HEAVIEST_NAME = 200  # variables in a name's value, once the names in it are expanded
_REWRITE_SIGNATURE = inspect.signature(lambda node, mutator: node)


class Code:
    """A sequence of statements under construction, and what is known of its indices' ranges."""

    def __init__(self) -> None:
        self.analyzer = tvm.sym.Analyzer()
        self._blocks: list[list[tirx.Stmt]] = [[]]
        self._alignment = _ALIGNMENT
        self.is_in_one_thread = False  # if so, a parallel loop is written as a serial one
        # The open vector loop: its lane, its width and the block around it.
        self._vector: tuple[Expr, int, list[tirx.Stmt]] | None = None

    def add(self, statement: tirx.Stmt) -> None:
        self._blocks[-1].append(statement)

    def finish(self) -> tirx.Stmt:
        """Close the innermost block, and return it."""
        block = self._blocks.pop() or [tirx.Evaluate(0)]
        return block[0] if len(block) == 1 else tirx.SeqStmt(block)

    def begin(self) -> None:
        self._blocks.append([])

    def index(self, extent: Size, name: str = "i") -> Expr:
        """A new variable, known to lie in [0, extent); just 0 if nothing else does."""
        if is_one(extent):
            return as_index(0)
        var = tirx.Var(name, "int64")
        self.analyzer.bind(var, Range(as_index(0), as_index(greatest(extent, 1))))
        return var

    def simplify(self, index: Size) -> Expr:
        """For integers only: on floats, TVM's rules ignore NaN."""
        return self.analyzer.simplify(as_index(index))

    @contextmanager
    def aside(self, statements: list[tirx.Stmt]) -> Iterator[None]:
        """Write to the end of `statements` for a while, whatever blocks are open."""
        outer = (self._vector, self._alignment)
        self._vector = None
        self._alignment = _ALIGNMENT
        self.begin()
        yield
        statements.append(self.finish())
        self._vector, self._alignment = outer

    @contextmanager
    def loop(self, extent: Size, kind: tirx.ForKind = tirx.ForKind.SERIAL) -> Iterator[Expr]:
        extent = simplified(extent)
        if kind == tirx.ForKind.PARALLEL and self.is_in_one_thread:
            kind = tirx.ForKind.SERIAL
        var = self.index(extent)
        if not isinstance(var, Var):
            yield var
            return
        self.begin()
        yield var
        self.add(tirx.For(var, as_index(0), as_index(extent), kind, self.finish()))

    @contextmanager
    def threads(self, extent: Size, tag: str) -> Iterator[Expr]:
        """A loop over a GPU's blocks or threads, as `tag` says: "blockIdx.x", say."""
        index = self.index(extent, tag.replace(".", "_"))
        count = as_index(extent)
        var = index if isinstance(index, Var) else Var("unused", "int64")
        alignment = self._alignment
        self._alignment = _ALIGNMENT_ON_GPU
        self.begin()
        yield index
        self._alignment = alignment
        axis = tirx.IterVar(Range(as_index(0), count), var, tirx.IterVar.ThreadIndex, tag)
        self.add(tirx.AttrStmt(axis, "thread_extent", count, self.finish()))

    def unrolled(self, extent: int) -> AbstractContextManager[Expr]:
        return self.loop(extent, tirx.ForKind.UNROLLED)

    @contextmanager
    def vector(self, lanes: int) -> Iterator[Expr]:
        around = self._blocks[-1]
        with self.loop(lanes, tirx.ForKind.VECTORIZED) as lane:
            self._vector = lane, lanes, around
            yield lane
            self._vector = None

    @contextmanager
    def loops(self, shape: Shape, most_unrolled: int = 0) -> Iterator[list[Expr]]:
        def loop(extent: Size) -> AbstractContextManager[Expr]:
            is_short = isinstance(extent, int) and 0 < extent <= most_unrolled
            return self.loop(extent, tirx.ForKind.UNROLLED if is_short else tirx.ForKind.SERIAL)

        with ExitStack() as nest:
            yield [nest.enter_context(loop(extent)) for extent in shape]

    @contextmanager
    def fused(self, shape: Shape, kind: tirx.ForKind) -> Iterator[list[Expr]]:
        """One loop over all of `shape`."""
        with self.loop(volume(shape), kind) as position:
            parts = zip(unravel(position, shape), shape, strict=True)
            yield [self.let(index, extent) for index, extent in parts]

    def when(self, condition: Expr) -> AbstractContextManager[None]:
        """A block that runs if a condition on indices holds."""
        return self.branch(self.analyzer.simplify(condition))

    @contextmanager
    def branch(self, condition: Expr) -> Iterator[None]:
        self.begin()
        yield
        body = self.finish()
        if not isinstance(condition, tirx.IntImm):
            self.add(tirx.IfThenElse(condition, body, None))
        elif condition.value:
            self.add(body)

    @contextmanager
    def repeat_while(self, condition: Expr) -> Iterator[None]:
        self.begin()
        yield
        self.add(tirx.While(condition, self.finish()))

    @contextmanager
    def in_one_thread(self, is_so: bool = True) -> Iterator[None]:
        before = self.is_in_one_thread
        self.is_in_one_thread = is_so
        yield
        self.is_in_one_thread = before

    def named(self, value: Expr) -> Expr:
        """`value` as it is now, whatever is stored later."""
        name = Var("t", value.ty)
        self.add(tirx.Bind(name, value))
        return name

    def variable(self, value: Size) -> "Variable":
        value = as_index(value) if isinstance(value, int) else value
        variable = Variable(self, self.allocate(1, str(value.ty.dtype)))
        variable.set(value)
        return variable

    def let(self, index: Size, extent: Size | None = None) -> Expr:
        """`index` under a name, so that later formulas stay small. It lies in [0, extent)."""
        index = as_index(index)
        if isinstance(index, tirx.Var | tirx.IntImm):
            return index
        var = tirx.Var("i", "int64") if extent is None else self.index(extent)
        if isinstance(var, tirx.Var):
            self.add(tirx.Bind(var, index))
        return var

    def allocate(self, size: Size, dtype: str, scope: str = "local") -> tirx.Buffer:
        """Flat memory that lasts to the end of the block. A "local" size must be static."""
        shape = [as_index(greatest(size, 1))]
        buffer = tirx.decl_buffer(
            shape, dtype, scope, scope=scope, data_alignment=self._alignment, layout=None
        )
        # Without this note a local buffer comes from the heap, and never reaches the registers.
        notes = {"disable_lower_builtin": tirx.IntImm("bool", 1)} if scope == "local" else {}
        self.add(tirx.AllocBuffer(buffer, notes))
        return buffer

    def load(self, buffer: tirx.Buffer, index: Size) -> Expr:
        return tirx.BufferLoad(buffer, [self.simplify(index)])

    def store(self, buffer: tirx.Buffer, index: Size, value: Expr) -> None:
        self.add(tirx.BufferStore(buffer, self._lightened(value), [self.simplify(index)]))

    def _lightened(self, value: Expr) -> Expr:
        """`value`, with its names moved to local memory if they are many levels deep.

        TVM's passes expand every name that they meet, which is exponential in a chain of them.
        LLVM and nvcc put that memory back into registers.
        """
        weights: dict[Var, int] = {}
        body = value
        while isinstance(body, tirx.Let):
            weights[body.var] = sum(weights.get(var, 1) for var in nodes_in(body.value, Var))
            body = body.body
        if max(weights.values(), default=0) <= _HEAVIEST_NAME:
            return value
        lane, lanes, around = self._vector or (0, 1, self._blocks[-1])
        loads = dict[Var, Expr]()
        with self.aside(around):
            slots = [self.allocate(lanes, str(var.ty.dtype)) for var in weights]
        for slot in slots:
            self.add(tirx.BufferStore(slot, substituted(value.value, loads), [as_index(lane)]))
            loads[value.var] = self.load(slot, lane)
            value = value.body
        return substituted(value, loads)


@dataclass(frozen=True)
class Variable:
    """One number that changes, for algorithms that are no formula."""

    code: Code
    memory: tirx.Buffer

    @property
    def value(self) -> Expr:
        return self.code.load(self.memory, 0)

    def set(self, value: Expr) -> None:
        self.code.store(self.memory, 0, value)


def nodes_in(expr: Expr, kinds: type | tuple[type, ...]) -> list[Any]:
    found: list[Any] = []
    tvm_ffi.structural_walk(expr, (kinds, found.append))
    return found


def mutated(ir: Any, rewrites: Sequence[tuple[Any, Any]]) -> Any:
    """`structural_mutate`, which would spend most of its time working out each signature."""
    for _, rewrite in rewrites:
        rewrite.__signature__ = _REWRITE_SIGNATURE
    return tvm_ffi.structural_mutate(ir, rewrites)


def substituted(ir: Any, values: Mapping[Var, Expr]) -> Any:
    return mapped(ir, (Var, lambda var: values.get(var, var)))
