"""What a converter is written against: its table, and what it can ask of its node's inputs."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from tvm import relax
from tvm.ir import Var

from relay_frontend.importing.builder import Builder, Refused
from relay_frontend.importing.tensors import Operand, Tensor, is_tensor
from relay_frontend.onnx.values import Known, Value, dtype_of, shape_of
from relay_frontend.op import movement
from topi_ext.language.sizes import Shape, Size, is_one

Function = TypeVar("Function", bound=Callable[..., Any])
Choice = TypeVar("Choice")
Given = Value | Sequence[Any] | float  # an input, or the attribute that it was in older opsets


class Declined(Exception):
    """A converter or a fold leaves this use of its operator to the next way of converting it."""


@dataclass(frozen=True)
class Converter:
    """`convert(ctx, *inputs, **attributes)`. An attribute that it does not take is refused."""

    convert: Callable[..., Any]
    tensors: int | None  # how many inputs come as tensors, even if known; None for all


CONVERTERS: dict[str, Converter] = {}


def converts(*names: str, tensors: int | None = None) -> Callable[[Function], Function]:
    """Register a converter for "Conv", or for "domain::Name"."""

    def register(convert: Function) -> Function:
        CONVERTERS.update(dict.fromkeys(names, Converter(convert, tensors)))
        return convert

    return register


class Context(Builder):
    """The graph under construction, and the node that is being converted."""

    def __init__(self, parameters: Sequence[relax.Var]) -> None:
        super().__init__(parameters)
        self._tensors: dict[Known, Tensor] = {}
        self.may_be_unused = False
        self.start(opset=0, dtype="float32", wanted=())

    def start(self, opset: int, dtype: str, wanted: Sequence[bool]) -> None:
        self.opset = opset
        self.wanted = wanted  # whether each of the node's outputs has a name
        self._dtype = dtype

    @contextlib.contextmanager
    def maybe_unused(self) -> Iterator[None]:
        """What is emitted meanwhile also runs on the empty tensors that its `If` keeps from it."""
        before, self.may_be_unused = self.may_be_unused, True
        try:
            yield
        finally:
            self.may_be_unused = before

    @property
    def dtype(self) -> str:
        """That of the node's first input."""
        return self._dtype

    def tensor(self, value: Value) -> Tensor:
        if isinstance(value, list):
            raise Refused("on a sequence")
        if not isinstance(value, Known):
            return self.emit(value)
        if value not in self._tensors:
            self._tensors[value] = self._made(value)
        return self._tensors[value]

    def operand(self, value: Value, beside: Sequence[Value] = ()) -> Operand:
        """A known single element is a number, if the tensors `beside` it have as many axes."""
        rank = max((len(shape_of(x)) for x in beside if not _is_single(x)), default=0)
        if isinstance(value, Known) and _is_single(value) and value.array.ndim <= rank:
            return value.items[0]
        return self.tensor(value)

    def function(self, name: str, *values: Value, dtype: str | None = None) -> Tensor:
        """`apply`, to the node's inputs."""
        operands = [self.operand(value, values) for value in values]
        shapes = [shape_of(x) for x in operands if is_tensor(x)]
        operands = [self.ready_to_spread(x, shapes) if is_tensor(x) else x for x in operands]
        shapes = [shape_of(x) for x in operands if is_tensor(x)]
        operands = [self._with_common_names(x, shapes) if is_tensor(x) else x for x in operands]
        return self.apply(name, *operands, dtype=dtype)

    def ready_to_spread(self, x: Tensor, shapes: Sequence[Shape]) -> Tensor:
        """`x[-1:]` has a dynamic size of at most 1. To broadcast to `shapes`, it must be just 1."""
        sizes = list(shape_of(x))
        for back, size in enumerate(sizes, -len(sizes)):
            met = (shape[back] for shape in shapes if len(shape) >= -back)
            if not isinstance(size, int | Var) and self._is_at_most_one(size):
                sizes[back] = size if all(map(self._is_at_most_one, met)) else 1
        return self.reshape(x, sizes)

    def numbers(self, given: Given, what: str) -> list[Any]:
        if isinstance(given, int | float):
            return [given]
        if isinstance(given, list | tuple):
            return list(given)
        if not isinstance(given, Known) or not given.is_numeric:
            raise Refused(f"whose {what} is not a constant")
        return given.items

    def number(self, given: Given, what: str) -> Any:
        return _only(self.numbers(given, what), what)

    def sizes(self, given: Given, may_be_negative: bool = False) -> list[Size]:
        """If data decides them, the host waits for them."""
        if isinstance(given, Known):
            return given.items
        if isinstance(given, int | list | tuple):
            return self.numbers(given, "size")
        count = self.product(shape_of(given))
        if not isinstance(count, int):
            raise Refused("with a number of sizes that is not a constant")
        vector = self.reshape(self.cast(given, "int64"), [count])
        return self.read_sizes(vector, may_be_negative) if count else []

    def size(self, given: Given, what: str, may_be_negative: bool = False) -> Size:
        return _only(self.sizes(given, may_be_negative), what)

    def _is_at_most_one(self, size: Size) -> bool:
        return self.same(self.maximum(size, 1), 1)

    def _with_common_names(self, x: Tensor, shapes: Sequence[Shape]) -> Tensor:
        """Dynamic sizes that broadcast are equal. With one name for them, later nodes can tell."""
        sizes = list(shape_of(x))
        for back in range(-len(sizes), 0):
            met = (shape[back] for shape in sorted(shapes, key=_weight) if len(shape) >= -back)
            name = next((size for size in met if isinstance(size, Var)), None)
            if name is not None and not isinstance(sizes[back], int):
                sizes[back] = name
        return self.expand(x, sizes)

    def _made(self, known: Known) -> Tensor:
        shape, dtype = known.array.shape, known.dtype
        if known.array.size <= 1:
            return self.full(shape, next(iter(known.items), 0), dtype)
        if known.is_numeric:
            return self.emit(relax.const(np.ascontiguousarray(known.array), dtype))
        parts = [self.full([1], item, dtype) for item in known.items]
        return self.reshape(self.emit(movement.concat(*parts, axis=0)), shape)


def check_same_dtype(*values: Value | None) -> None:
    if len(dtypes := {dtype_of(value) for value in values if value is not None}) > 1:
        raise ValueError(f"its inputs must have one dtype, but they have {sorted(dtypes)}")


def chosen(choices: Mapping[str, Choice], word: str, attribute: str) -> Choice:
    if word not in choices:
        raise Refused(f"with {attribute} {word!r}")
    return choices[word]


def _weight(shape: Shape) -> int:
    """The tensor with the most axes keeps its own names."""
    return -sum(not is_one(size) for size in shape)


def _is_single(value: Value) -> bool:
    return isinstance(value, Known) and value.array.size == 1


def _only(items: Sequence[Any], what: str) -> Any:
    if len(items) != 1:
        raise ValueError(f"its {what} must be one number, not {len(items)}")
    return items[0]
