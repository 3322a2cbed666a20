"""What each of TorchScript's operators gives, on tensors, numbers and containers."""

import collections
import math
import operator
import re
from collections.abc import Callable
from typing import Any

import torch

from relay_frontend.pytorch.capture.torchscript.known import (
    Known,
    as_tensors,
    call_operator,
    dtype_of_code,
    eagerly,
    fold,
    value_of,
)
from relay_frontend.pytorch.internals import parse_schema, tree_leaves


def evaluate(node: Any, args: list[Any]) -> Any:
    kind = node.kind()
    match kind:
        case "prim::Constant":
            return _constant(node)
        case "prim::TupleConstruct":
            return _tuple(node.output().type(), args)
        case "prim::RaiseException":
            raise ValueError(f"the scripted code raises: {args[0]}")
    if kind in _STRUCTURAL:
        return _STRUCTURAL[kind](*args)
    if kind in _ON_CONTAINERS and isinstance(args[0], list | dict):
        return _ON_CONTAINERS[kind](*args)

    if kind.removesuffix("_") in _TAKE_LITERALS and _was_literal(args[1]):
        args = [args[0], args[1].value, *args[2:]]
    tensors = [leaf for leaf in tree_leaves(args) if isinstance(leaf, torch.Tensor | Known)]
    if not tensors and kind in _ON_NUMBERS and "Tensor" not in str(node.output().type()):
        return _ON_NUMBERS[kind](*args)
    if not tensors and kind in ("aten::tensor", "aten::as_tensor"):
        return _literal(*args[:2])
    if kind == "aten::scalar_tensor" and args[1] is not None and _is_size(*args[:2]):
        return Known.of(args[0])
    if node.schema() == "(no schema)" or _needs_own_container(node):
        raise ValueError(
            f"cannot replay TorchScript's {kind}; trace the model with torch.jit.trace"
        )
    if known := fold(node, args):
        return known
    args = as_tensors(args)
    return _ON_TENSORS[kind](*args) if kind in _ON_TENSORS else call_operator(node, args)


def _needs_own_container(node: Any) -> bool:
    """An operator called from Python would change only a copy of a list, and takes no generic."""
    return any(
        isinstance(argument.type, torch.ListType | torch.DictType)
        and (argument.is_write or re.search(r"\bt\b", str(argument.type)))
        and "Tensor" not in str(argument.type)
        for argument in parse_schema(node.schema()).arguments
    )


def _tuple(kind: Any, items: list[Any]) -> tuple[Any, ...]:
    fields = re.findall(r"(\w+) : ", kind.str())  # only its text shows a named tuple's fields
    if not items or len(fields) != len(items):
        return tuple(items)
    return collections.namedtuple(kind.annotation_str.rpartition(".")[2], fields)(*items)


def _constant(node: Any) -> Any:
    if node.hasAttribute("name"):
        return None  # a function, which the interpreter finds from its call
    with eagerly():
        value = node.output().toIValue()
        if not isinstance(value, torch.Tensor):
            return value
        if value.dim() == 0:
            return Known(value.detach().clone(), value.dtype, is_constant=True)
        if value.shape != (1,) or value.dtype != torch.int64:
            return value.detach().clone()
        size = value.item()
    return torch.tensor([size])  # as a literal, whose value export remembers


def _literal(data: Any, dtype_code: int | None) -> torch.Tensor:
    """TorchScript's own `tensor` makes one that export does not see being made."""
    return torch.tensor(data, dtype=None if dtype_code is None else dtype_of_code(dtype_code))


def _is_size(value: Any, dtype_code: int) -> bool:
    return isinstance(value, int | torch.SymInt) and dtype_of_code(dtype_code) == torch.int64


def _was_literal(value: Any) -> bool:
    """A file keeps the 0.5 of `x * 0.5` as a float64 tensor, which would promote differently."""
    return isinstance(value, Known) and value.is_constant and value.dtype.itemsize == 8


def _integer(x: Any) -> Any:
    value = value_of(x)
    if isinstance(x, torch.Tensor) and isinstance(value, torch.SymFloat):
        raise ValueError(
            "TorchScript's aten::Int takes a size from a tensor of floats; if a dynamic size "
            "leads to it, compile for fixed shapes, or compile the nn.Module itself"
        )
    return torch.sym_int(value)


def _append(items: list[Any], item: Any) -> list[Any]:
    items.append(item)
    return items


_TAKE_LITERALS = {"aten::add", "aten::sub", "aten::mul", "aten::div", "aten::floor_divide"}
# TorchScript's own versions of these would copy containers, and pin dynamic sizes.
_STRUCTURAL: dict[str, Callable[..., Any]] = {
    "prim::ListConstruct": lambda *items: list(items),
    "prim::DictConstruct": lambda *items: dict(zip(items[::2], items[1::2])),
    "prim::TupleIndex": operator.getitem,
    "prim::Uninitialized": lambda: None,
    "prim::unchecked_cast": lambda x: x,
    "prim::NumToTensor": lambda x: Known.of(
        x, torch.float64 if isinstance(x, float) else torch.int64
    ),
    "aten::_shape_as_tensor": lambda x: Known.of(list(as_tensors(x).shape)),
    "aten::Int": _integer,
    "aten::Float": lambda x: torch.sym_float(value_of(x)),
    "aten::Bool": lambda x: bool(value_of(x)),
    "aten::IntImplicit": value_of,
    "aten::FloatImplicit": value_of,
    "aten::ScalarImplicit": value_of,
    "aten::__getitem__": operator.getitem,
    "aten::_set_item": operator.setitem,
    "aten::__is__": operator.is_,
    "aten::__isnot__": operator.is_not,
    "aten::__not__": operator.not_,
    "aten::len": lambda x: (
        as_tensors(x).shape[0] if isinstance(x, torch.Tensor | Known) else len(x)
    ),
    "aten::list": list,
    "aten::append": _append,
    "aten::extend": list.extend,
    "aten::keys": list,
    "aten::values": lambda table: list(table.values()),
    "aten::items": lambda table: list(table.items()),
    "aten::format": str.format,
    "aten::warn": lambda *_: None,
    "prim::Print": lambda *_: None,
}
_ON_CONTAINERS: dict[str, Callable[..., Any]] = {
    **{
        f"aten::{name}": lambda items, *args, name=name: getattr(items, name)(*args)
        for name in ("clear", "copy", "get", "insert", "pop", "reverse", "setdefault", "update")
    },
    "aten::add": operator.add,
    "aten::add_": operator.iadd,
    "aten::slice": lambda items, start, end, step: items[start:end:step],
    "aten::Delete": operator.delitem,
    "aten::__contains__": operator.contains,
    "aten::sort": lambda items, reverse: items.sort(reverse=reverse),
}
_ON_TENSORS: dict[str, Callable[..., Any]] = {
    "aten::size": lambda x, *dim: x.size(*dim) if dim else list(x.shape),
    "aten::numel": torch.Tensor.numel,
    "aten::dim": torch.Tensor.dim,
    "aten::_convolution": lambda *args: torch.ops.aten.convolution.default(*args[:9]),
}
_ON_NUMBERS: dict[str, Callable[..., Any]] = {
    **{
        f"aten::{name}": getattr(operator, name)
        for name in ("add", "sub", "mul", "neg", "floordiv", "eq", "ne", "lt", "le", "gt", "ge")
    },
    "aten::div": operator.truediv,
    "aten::remainder": operator.mod,
    "aten::floor": math.floor,
    "aten::ceil": math.ceil,
    "aten::slice": lambda text, start, end, step: text[start:end:step],
}
