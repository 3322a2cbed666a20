"""What a converter can ask and do, beyond reading its arguments."""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch
import tvm
from torch.fx import Node, map_arg
from tvm import relax, tirx

from relay_frontend.op import elementwise, movement
from relay_frontend.pytorch.dtypes import dtype_name
from relay_frontend.pytorch.nodes import layer_of

Tensor = Any  # a Relax variable
Size = Any  # an int, or an int64 expression of the inputs' symbols


def shape_of(x: Tensor) -> tuple[Size, ...]:
    return tuple(_plain(size) for size in x.ty.shape)


def rank_of(x: Tensor) -> int:
    return len(shape_of(x))


def axis_of(x: Tensor, dim: int) -> int:
    """`dim` counted from the front. As in PyTorch, a scalar has an axis 0."""
    return dim % max(rank_of(x), 1)


def is_tensor(value: Any) -> bool:
    return isinstance(getattr(value, "ty", None), relax.TensorType)


def per_axis(values: int | Sequence[Size], axes: int = 2) -> tuple[Size, ...]:
    """An option that ATen lets one number stand for."""
    values = [values] if isinstance(values, int) else values
    return tuple(values) * (axes if len(values) == 1 else 1)


class Context:
    """The graph under construction, and the node that is being converted."""

    def __init__(
        self, builder: relax.BlockBuilder, require: Callable[[Any, str], None], sizes: Iterable[Any]
    ) -> None:
        self._builder = builder
        self._analyzer, self._size_names = tvm.sym.Analyzer(), set[str]()
        for size in sizes:
            self._declare(size)
        self.require = require
        self.layers: dict[str, str] = {}
        self._branches: list[Tensor] = []

    def start(self, node: Node, origin: Node) -> None:
        """Turn to `node`, which is `origin` in the user's model or a part of it."""
        self._node, self._origin = node, origin

    @property
    def traced(self) -> Any:
        """PyTorch's fake result: its dtype and symbolic sizes."""
        return self._node.meta["val"]

    @property
    def traced_args(self) -> Any:
        return map_arg(self._node.args, lambda node: node.meta["val"])

    @property
    def dtype(self) -> str:
        """The dtype of the (first) result."""
        first = self.traced if isinstance(self.traced, torch.Tensor) else self.traced[0]
        return dtype_name(first.dtype, "the result")

    def emit(self, expr: relax.Expr) -> Tensor:
        if isinstance(expr, relax.Var):
            return expr
        if isinstance(expr, relax.Call) and any(isinstance(arg, relax.Call) for arg in expr.args):
            args = [self.emit(arg) if isinstance(arg, relax.Call) else arg for arg in expr.args]
            expr = relax.Call(expr.op, args, expr.attrs)
        return self._builder.emit(expr, self._new_name())

    def emit_output(self, value: Any, node: Node) -> Tensor:
        """Return `value` from the model; a size becomes a tensor with no axes."""
        self.start(node, node)
        if not is_tensor(value):
            dtype = {torch.SymFloat: "float64", torch.SymBool: "bool"}.get(
                type(self.traced), "int64"
            )
            value = self.full((), value, dtype)
        return self._builder.emit_output(value, self._new_name())

    def read_sizes(self, counts: Tensor, may_be_negative: bool = False) -> list[Size]:
        """The elements of an int64 vector, as sizes. The host waits for them."""
        unused = (name for n in itertools.count() if (name := f"n{n}") not in self._size_names)
        sizes = [tvm.ir.Var(next(unused), "int64") for _ in range(shape_of(counts)[0])]
        for size in sizes:
            self._declare(size, -(2**62) * may_be_negative)
        shape = self.emit(relax.op.tensor_to_shape(counts))
        self._builder.match_cast(shape, relax.ShapeType(sizes), self._new_name())
        return sizes

    def _declare(self, size: Size, least: int = 0) -> None:
        self._size_names.add(size.name)
        self._analyzer.update(size, tvm.sym.ConstIntBound(least, 2**62))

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
            x = self.apply("where", is_taken, x, safe, dtype=str(x.ty.dtype))
        return x

    def emit_all(self, call: relax.Call) -> list[Tensor]:
        """Each result of an operator that has several."""
        whole = self.emit(call)
        return [self.emit(relax.TupleGetItem(whole, i)) for i in range(len(whole.ty.fields))]

    def _new_name(self) -> str:
        name = f"{self._origin.name}_{len(self.layers)}"
        self.layers[name] = layer_of(self._origin)
        return name

    def simplify(self, size: Size) -> Size:
        return _plain(self._analyzer.simplify(size)) if isinstance(size, tvm.ir.Expr) else size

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

    def reshape(self, x: Tensor, shape: Sequence[Size]) -> Tensor:
        if len(shape) == rank_of(x) and all(map(self.same, shape, shape_of(x))):
            return x
        return self.emit(movement.reshape(x, shape=tuple(shape)))

    def permute(self, x: Tensor, axes: Sequence[int]) -> Tensor:
        if list(axes) == sorted(axes):
            return x
        return self.emit(movement.permute(x, axes=tuple(axes)))

    def expand(self, x: Tensor, shape: Sequence[Size]) -> Tensor:
        x = self.reshape(x, (1,) * (len(shape) - rank_of(x)) + shape_of(x))
        if all(map(self.same, shape, shape_of(x))):
            return x
        return self.emit(movement.expand(x, shape=tuple(shape)))

    def full(self, shape: Sequence[Size], value: Any, dtype: str | None = None) -> Tensor:
        return self.emit(movement.full(shape=tuple(shape), value=value, dtype=dtype or self.dtype))

    def apply(self, function: str, *operands: Any, dtype: str | None = None) -> Tensor:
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
        return x if str(x.ty.dtype) == dtype else self.apply("cast", x, dtype=dtype)

    def batched(self, x: Tensor, rank: int = 4) -> Tensor:
        """An image that may lack its batch axis, with one."""
        return self.reshape(x, (1, *shape_of(x))) if rank_of(x) < rank else x

    def windows(self, x: Tensor, result: relax.Expr, rank: int = 4) -> Tensor:
        """The `result` of sliding a window over `batched(x)`, with a batch axis only if `x` has."""
        result = self.emit(result)
        return self.reshape(result, shape_of(result)[1:]) if rank_of(x) < rank else result

    def at_least_vector(self, x: Tensor) -> Tensor:
        """PyTorch lets a scalar stand for a vector of one element."""
        return x if rank_of(x) else self.reshape(x, (1,))


def _plain(size: Any) -> Size:
    return int(size) if isinstance(size, tirx.IntImm) else size


def _int64(size: Size) -> Any:
    return tirx.IntImm("int64", size) if isinstance(size, int) else size
