"""Tensors whose values are known while capturing, which is how a trace does sums on sizes."""

import functools
import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch

from relay_frontend.pytorch.internals import (
    DisableTorchFunction,
    disable_current_modes,
    is_view,
    parse_schema,
    tree_leaves,
    tree_map_only,
)


@dataclass(frozen=True, eq=False)
class Known:
    """A number or a short vector, kept out of the captured graph so that it can be a size again."""

    data: Any
    """A real tensor, whose views follow a change in place; or a symbolic size, or a list."""
    dtype: torch.dtype
    is_constant: bool = False
    is_view: bool = False

    @classmethod
    def of(cls, value: Any, dtype: torch.dtype = torch.int64, is_view: bool = False) -> "Known":
        if _is_symbolic(value):
            return cls(value, dtype, is_view=is_view)
        with eagerly():
            return cls(torch.tensor(value, dtype=dtype), dtype, is_view=is_view)

    @property
    def value(self) -> Any:
        with eagerly():
            return self.data.tolist() if isinstance(self.data, torch.Tensor) else self.data

    @property
    def is_vector(self) -> bool:
        return isinstance(self.value, list)

    def tensor(self) -> torch.Tensor:
        value = self.value
        if not isinstance(value, list):
            return torch.scalar_tensor(value, dtype=self.dtype)
        if not _is_symbolic(value):
            return torch.tensor(value, dtype=self.dtype)
        return torch.stack([torch.scalar_tensor(item, dtype=self.dtype) for item in value])


def as_tensors(values: Any) -> Any:
    return tree_map_only(Known, Known.tensor, values)


def value_of(x: Any) -> Any:
    """The one number that `x` is or holds."""
    if isinstance(x, Known):
        (value,) = tree_leaves(x.value)
        return value
    return x.item() if isinstance(x, torch.Tensor) else x


def fold(node: Any, args: list[Any]) -> Known | None:
    """`node`'s result, if it follows from what is known."""
    kind = node.kind()
    if kind == "aten::cat" and any(isinstance(part, Known) for part in args[0]):
        args = [[_known_if_literal(part) for part in args[0]], *args[1:]]
    if kind == "aten::fill_" and _is_blank(node.inputsAt(0)) and isinstance(args[1], Known):
        blank, filling = args
        if (blank.shape, blank.dtype) == ((), filling.dtype):
            return Known.of(filling.value, filling.dtype)
    tensors = [leaf for leaf in tree_leaves(args) if isinstance(leaf, torch.Tensor | Known)]
    known = [tensor for tensor in tensors if isinstance(tensor, Known)]
    result = None
    if known and len(known) == len(tensors) and "rand" not in kind:
        is_static = not _is_symbolic(tree_map_only(Known, lambda x: x.data, args))
        result = (_fold_numbers if is_static else _fold_sizes)(node, args, known)
    if (
        _writes(kind)
        and isinstance(args[0], Known)
        and args[0].is_view
        and not _wrote(result, args)
    ):
        raise ValueError(f"cannot replay TorchScript's {kind} on a part of a tensor of sizes")
    return result


def call_operator(node: Any, args: list[Any]) -> Any:
    schema = parse_schema(node.schema())
    namespace, name = schema.name.split("::")
    packet = getattr(getattr(torch.ops, namespace), name)
    named = {p.name: value for p, value in zip(schema.arguments, args) if p.kwarg_only}
    return getattr(packet, schema.overload_name or "default")(
        *args[: len(args) - len(named)], **named
    )


def dtype_of_code(code: int) -> torch.dtype:
    with eagerly():
        dtype: torch.dtype = torch.ops.aten.empty([0], dtype=code).dtype
    return dtype


@contextmanager
def eagerly() -> Iterator[None]:
    """Step outside export's trace, to compute with real tensors."""
    with disable_current_modes(), DisableTorchFunction():
        yield


def _fold_numbers(node: Any, args: list[Any], known: list[Known]) -> Known | None:
    with eagerly():
        result = call_operator(node, tree_map_only(Known, lambda x: x.data, args))
        rank = int(node.kind() in _MAKE_VECTORS or any(x.is_vector for x in known))
        if not isinstance(result, torch.Tensor) or result.dim() > rank or result.numel() > _LONGEST:
            return None
        return Known(result, result.dtype, is_view=is_view(result))


def _fold_sizes(node: Any, args: list[Any], known: list[Known]) -> Known | None:
    name = node.kind().removesuffix("_")
    plain = tree_map_only(Known, lambda x: x.value, args)
    has_vector = any(x.is_vector for x in known)
    if name == "aten::detach" or (name == "aten::to" and _keeps_dtype(node, args)):
        return known[0]
    if name in _ON_SIZES and not has_vector:
        value = _ON_SIZES[name](*plain)
        return Known.of(value, torch.int64 if isinstance(value, torch.SymInt) else torch.float32)
    if any(x.dtype != torch.int64 for x in known) or node.outputsSize() > 1:
        return None
    if name in ("aten::min", "aten::max") and not (has_vector and args[1:]):
        extreme = torch.sym_min if name == "aten::min" else torch.sym_max
        return Known.of(functools.reduce(extreme, tree_leaves(plain)))
    if rearrange := (_ON_VECTORS if has_vector else _INTO_VECTORS).get(name):
        return Known.of(rearrange(*plain), is_view=isinstance(args[0], Known))
    return None


def _keeps_dtype(node: Any, args: list[Any]) -> bool:
    names = (argument.name for argument in parse_schema(node.schema()).arguments)
    code = dict(zip(names, args)).get("dtype")
    return code is not None and dtype_of_code(code) == args[0].dtype


def _known_if_literal(x: Any) -> Any:
    """A fake tensor remembers the value of a literal with one element, until it is changed."""
    value = getattr(x, "constant", None)
    return Known(value, value.dtype) if value is not None and value.shape == (1,) else x


def _is_blank(value: Any) -> bool:
    return bool(value.node().kind() == "aten::empty" and len(value.uses()) == 1)


def _writes(kind: str) -> bool:
    return kind.endswith("_") and not kind.endswith("__")


def _wrote(result: Known | None, args: list[Any]) -> bool:
    return result is not None and result.data is args[0].data


def _is_symbolic(values: Any) -> bool:
    return any(isinstance(v, torch.SymInt | torch.SymFloat) for v in tree_leaves(values))


def _divide(a: Any, b: Any, rounding_mode: str | None = None) -> Any:
    if rounding_mode == "floor":
        return a // b
    return a / b if rounding_mode is None else torch.sym_int(a / b)


_LONGEST = 16  # more than any tensor's axes
_MAKE_VECTORS = {"aten::stack", "aten::unsqueeze"}
_ON_SIZES: dict[str, Callable[..., Any]] = {
    "aten::add": lambda a, b, alpha: a + b * alpha,
    "aten::sub": lambda a, b, alpha: a - b * alpha,
    "aten::rsub": lambda a, b, alpha: b - a * alpha,
    "aten::mul": operator.mul,
    "aten::div": _divide,
    "aten::floor_divide": operator.floordiv,
    "aten::remainder": operator.mod,
    "aten::neg": operator.neg,
}
_INTO_VECTORS: dict[str, Callable[..., Any]] = {
    "aten::unsqueeze": lambda item, _dim: [item],
    "aten::stack": lambda items, _dim: items,
}
_ON_VECTORS: dict[str, Callable[..., Any]] = {
    "aten::select": lambda items, _dim, index: items[index],
    "aten::slice": lambda items, _dim, start, end, step: items[start:end:step],
    "aten::cat": lambda parts, _dim: tree_leaves(parts),
}
