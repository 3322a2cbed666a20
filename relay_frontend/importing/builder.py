"""A Relax function under construction, with the operators and sizes that every converter needs."""

import contextlib
import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence

import tvm
from tvm import relax, tirx
from tvm.ir import Expr

from relay_frontend.importing.tensors import (
    Operand,
    Tensor,
    dtype_of,
    int_if_constant,
    is_tensor,
    rank_of,
    shape_of,
)
from relay_frontend.op import elementwise, movement
from topi_ext.language.dtypes import arithmetic_type
from topi_ext.language.sizes import Shape, Size

LARGEST_SIZE = 2**62  # so that the sum of two sizes still fits 64 bits


class Refused(Exception):
    """The operator cannot be compiled as it is used. The message reads on from its name."""


class Builder(ABC):
    """Writes a module's `main`, whose sizes are the symbols in the shapes of its `parameters`."""

    def __init__(self, parameters: Sequence[relax.Var]) -> None:
        self._parameters = list(parameters)
        self._blocks = relax.BlockBuilder()
        self._analyzer = tvm.sym.Analyzer()
        self._size_names: set[str] = set()
        self._layers: dict[str, str] = {}  # by variable
        self._branches: list[Tensor] = []
        self.enter("value", layer="")
        for size in (size for x in parameters for size in shape_of(x)):
            if isinstance(size, tvm.ir.Var) and size.name not in self._size_names:
                self._declare(size)

    @property
    @abstractmethod
    def dtype(self) -> str:
        """Of the (first) result of the operator that is being converted, by its own rules."""

    def write_main(self, convert: Callable[[], Sequence[Tensor]]) -> tvm.IRModule:
        """`convert` emits the operators, and returns what `emit_output` gave it."""
        with self._blocks.function("main", self._parameters):
            try:
                with self._blocks.dataflow():
                    outputs = convert()
            except Exception:
                self._blocks._end_block()  # or TVM prints a warning as it frees the builder
                raise
            self._blocks.emit_func_output(relax.Tuple(outputs))
        module = self._blocks.get()
        module["main"] = module["main"].with_attr("layers", self._layers)
        return module

    def enter(self, name: str, layer: str) -> None:
        """What is emitted next is called after `name`, and belongs to this layer of the model."""
        self._name = name
        self._layer = layer

    def emit(self, expr: relax.Expr) -> Tensor:
        if isinstance(expr, relax.Var):
            return expr
        if isinstance(expr, relax.Call) and any(isinstance(arg, relax.Call) for arg in expr.args):
            args = [self.emit(arg) if isinstance(arg, relax.Call) else arg for arg in expr.args]
            expr = relax.Call(expr.op, args, expr.attrs)
        return self._blocks.emit(expr, self._new_name())

    def emit_all(self, call: relax.Call) -> list[Tensor]:
        """Each result of an operator that has several."""
        whole = self.emit(call)
        return [self.emit(relax.TupleGetItem(whole, i)) for i in range(len(whole.ty.fields))]

    def emit_output(self, x: Tensor) -> Tensor:
        return self._blocks.emit_output(self.emit(x), self._new_name())

    def read_sizes(self, counts: Tensor, may_be_negative: bool = False) -> list[Size]:
        """The elements of an int64 vector, as sizes. The host waits for them."""
        unused = (name for n in itertools.count() if (name := f"n{n}") not in self._size_names)
        sizes = [tvm.ir.Var(next(unused), "int64") for _ in range(shape_of(counts)[0])]
        for size in sizes:
            self._declare(size, -LARGEST_SIZE if may_be_negative else 0)
        shape = self.emit(relax.op.tensor_to_shape(counts))
        self._blocks.match_cast(shape, relax.ShapeType(sizes), self._new_name())
        return sizes

    @contextlib.contextmanager
    def only_if(self, is_taken: Tensor) -> Iterator[None]:
        """What is emitted meanwhile is a branch, which runs even if it is not taken."""
        self._branches.append(is_taken)
        try:
            yield
        finally:
            self._branches.pop()

    def harmless_if_unused(self, x: Tensor, safe: int) -> Tensor:
        """`x`, which is about to be checked, or `safe` in a branch that is not taken."""
        for is_taken in self._branches:
            x = self.apply("where", is_taken, x, safe, dtype=dtype_of(x))
        return x

    def simplify(self, size: Size) -> Size:
        return (
            int_if_constant(self._analyzer.simplify(size))
            if isinstance(size, tvm.ir.Expr)
            else size
        )

    def same(self, a: Size, b: Size) -> bool:
        """Whether two sizes are equal for every input."""
        difference = self.simplify(a - b)
        return isinstance(difference, int) and difference == 0

    def minimum(self, a: Size, b: Size) -> Size:
        return self.simplify(tirx.min(_int64(a), _int64(b)))

    def maximum(self, a: Size, b: Size) -> Size:
        return self.simplify(tirx.max(_int64(a), _int64(b)))

    def product(self, sizes: Iterable[Size]) -> Size:
        return self.simplify(math.prod(sizes))

    def reshape(self, x: Tensor, shape: Shape) -> Tensor:
        if len(shape) == rank_of(x) and all(map(self.same, shape, shape_of(x))):
            return x
        return self.emit(movement.reshape(x, shape=tuple(shape)))

    def permute(self, x: Tensor, axes: Sequence[int]) -> Tensor:
        if list(axes) == sorted(axes):
            return x
        return self.emit(movement.permute(x, axes=tuple(axes)))

    def expand(self, x: Tensor, shape: Shape) -> Tensor:
        x = self.with_rank(x, len(shape))
        if all(map(self.same, shape, shape_of(x))):
            return x
        return self.emit(movement.expand(x, shape=tuple(shape)))

    def full(self, shape: Shape, value: Operand, dtype: str | None = None) -> Tensor:
        return self.emit(movement.full(shape=tuple(shape), value=value, dtype=dtype or self.dtype))

    def apply(self, function: str, *operands: Operand, dtype: str | None = None) -> Tensor:
        """`function` of tensors and scalars, computed in `dtype`: by default the result's."""
        dtype = dtype or self.dtype
        tensors = [operand for operand in operands if is_tensor(operand)]
        if not tensors:
            return self.apply(
                function, self.full((), operands[0], dtype), *operands[1:], dtype=dtype
            )
        slots = tuple(None if is_tensor(operand) else operand for operand in operands)
        return self.emit(
            elementwise.elementwise(*tensors, function=function, dtype=dtype, operands=slots)
        )

    def cast(self, x: Tensor, dtype: str | None = None) -> Tensor:
        dtype = dtype or self.dtype
        return x if dtype_of(x) == dtype else self.apply("cast", x, dtype=dtype)

    def widened(self, x: Tensor) -> Tensor:
        """As float32, if it holds 16-bit floats."""
        return self.cast(x, arithmetic_type(dtype_of(x)))

    def with_rank(self, x: Tensor, rank: int) -> Tensor:
        """With axes of size 1 in front, as broadcasting adds them."""
        return self.reshape(x, (1,) * (rank - rank_of(x)) + shape_of(x))

    def at_least_vector(self, x: Tensor) -> Tensor:
        """Where a scalar may stand for a vector of one element."""
        return x if rank_of(x) else self.reshape(x, (1,))

    def _declare(self, size: tvm.ir.Var, least: int = 0) -> None:
        self._size_names.add(size.name)
        self._analyzer.update(size, tvm.sym.ConstIntBound(least, LARGEST_SIZE))

    def _new_name(self) -> str:
        name = f"{self._name}_{len(self._layers)}"
        self._layers[name] = self._layer
        return name


def _int64(size: Size) -> Expr:
    return tirx.IntImm("int64", size) if isinstance(size, int) else size
