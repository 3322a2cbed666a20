"""TorchScript as an ordinary module that replays its graph, so that `torch.export` can capture it.

The module tree is mirrored, which keeps the names of layers and weights. Calls of submodules and
of scripted functions stay calls, so a later rule can replace one of them by name.
"""

import collections
import inspect
import math
import operator
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch._C import Graph
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only

Script = torch.jit.ScriptModule | torch.jit.ScriptFunction


def replay(script: Any) -> torch.nn.Module:
    """A module that computes what `script` does, and shares its weights."""
    is_module = isinstance(script, torch.jit.ScriptModule)
    root = _Mirror(script._c) if is_module else torch.nn.Module()
    method = script._c._get_method("forward") if is_module else script
    signature = inspect.Signature([_parameter(a) for a in method.schema.arguments[is_module:]])

    def forward(*args: Any, **kwargs: Any) -> Any:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        try:
            (result,) = _run(method.graph, [*[root] * is_module, *bound.args])
        except GuardOnDataDependentSymNode as error:
            raise ValueError(
                "the scripted code branches on a tensor's values, and only shapes are known when "
                "compiling; trace the model with torch.jit.trace instead"
            ) from error
        return tree_map_only(_Number, _Number.tensor, result)

    forward.__signature__ = signature  # type: ignore[attr-defined]
    root.forward = forward  # type: ignore[method-assign]
    return root


def _parameter(argument: Any) -> inspect.Parameter:
    default = argument.default_value if argument.has_default_value() else inspect.Parameter.empty
    name = argument.name.replace(".", "_")
    return inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD, default=default)


class _Mirror(torch.nn.Module):
    def __init__(self, script: Any) -> None:
        super().__init__()
        self._script = lambda: script  # hidden, so that export does not look inside it
        for table in (torch._C.ParameterDict, torch._C.BufferDict):
            for name, tensor in table(script).items():
                self._buffers[name] = None if tensor is None else tensor.detach()
        for name, child in torch._C.ModuleDict(script).items():
            self._modules[name] = _Mirror(child)

    def forward(self, method: str, *args: Any) -> Any:
        return _call_method(self, method, args)


def _call_method(module: _Mirror, method: str, args: Any) -> Any:
    (result,) = _run(module._script()._get_method(method).graph, [module, *args])
    return result


@dataclass(frozen=True)
class _Number:
    """A tensor with no axes whose value is known, which is how a trace does sums on sizes."""

    value: Any
    dtype: torch.dtype
    is_constant: bool = False

    def tensor(self) -> torch.Tensor:
        return torch.scalar_tensor(self.value, dtype=self.dtype)


def _run(block: Any, arguments: list[Any]) -> list[Any]:
    """The outputs of a graph, or of a block of one."""
    return _Frame().run(block, arguments)


class _Frame:
    def __init__(self) -> None:
        self._values: dict[int, Any] = {}

    def run(self, block: Any, arguments: list[Any]) -> list[Any]:
        self._bind(block.inputs(), arguments)
        for node in block.nodes():
            self._bind(node.outputs(), self._step(node, self._read(node.inputs())))
        return self._read(block.outputs())

    def _bind(self, names: Any, values: Any) -> None:
        self._values.update(zip((name.unique() for name in names), values))

    def _read(self, names: Any) -> list[Any]:
        return [self._values[name.unique()] for name in names]

    def _step(self, node: Any, args: list[Any]) -> Any:
        """One value for each of `node`'s outputs."""
        match node.kind():
            case "prim::If":
                return self.run(list(node.blocks())[0 if args[0] else 1], [])
            case "prim::Loop":
                (body,), (count, goes_on, *carried), index = node.blocks(), args, 0
                while goes_on and index < count:
                    goes_on, *carried = self.run(body, [index, *carried])
                    index += 1
                return carried
            case "prim::ListUnpack" | "prim::TupleUnpack":
                return args[0]
            case "prim::CallFunction":
                return _run(_body_of_call(node), args[1:])
        result = _evaluate(node, args)
        return result if node.outputsSize() > 1 else [result]


def _body_of_call(call: Any) -> Graph:
    """The function that `call` names. Python cannot look it up, but TorchScript can inline it."""
    graph: Any = Graph()
    function, *arguments = call.inputs()
    constant = graph.appendNode(graph.createClone(function.node(), lambda value: value)).output()
    inputs = [graph.addInput().setType(value.type()) for value in arguments]
    clone = graph.appendNode(graph.create("prim::CallFunction", [constant, *inputs], 1))
    graph.registerOutput(clone.output().setType(call.output().type()))
    torch._C._jit_pass_inline(graph)
    return graph


def _evaluate(node: Any, args: list[Any]) -> Any:
    kind = node.kind()
    match kind:
        case "prim::Constant":
            return _constant(node)
        case "prim::GetAttr":
            module, name = args[0], node.s("name")
            mirrored = module._buffers | module._modules
            return mirrored[name] if name in mirrored else module._script().getattr(name)
        case "prim::CallMethod":
            module, method = args[0], node.s("name")
            # Export learns of a layer from its being called; `self.helper()` is no new layer.
            is_self = node.inputsAt(0).node().kind() == "prim::Param"
            return _call_method(module, method, args[1:]) if is_self else module(method, *args[1:])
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
    tensors = [leaf for leaf in tree_leaves(args) if isinstance(leaf, torch.Tensor | _Number)]
    if not tensors and kind in _ON_NUMBERS and "Tensor" not in str(node.output().type()):
        return _ON_NUMBERS[kind](*args)
    if not tensors and kind in ("aten::tensor", "aten::as_tensor"):
        return _literal(*args[:2])
    if node.schema() == "(no schema)" or _needs_own_container(node):
        raise ValueError(
            f"cannot replay TorchScript's {kind}; trace the model with torch.jit.trace"
        )
    are_numbers = tensors and all(isinstance(tensor, _Number) for tensor in tensors)
    if are_numbers and (number := _fold(node, args)):
        return number
    args = tree_map_only(_Number, _Number.tensor, args)
    return _ON_TENSORS[kind](*args) if kind in _ON_TENSORS else _call_operator(node, args)


def _needs_own_container(node: Any) -> bool:
    """An operator called from Python would change only a copy of a list, and takes no generic."""
    return any(
        isinstance(argument.type, torch.ListType | torch.DictType)
        and (argument.is_write or re.search(r"\bt\b", str(argument.type)))
        and "Tensor" not in str(argument.type)
        for argument in torch._C.parse_schema(node.schema()).arguments
    )


def _tuple(kind: Any, items: list[Any]) -> tuple[Any, ...]:
    fields = re.findall(r"(\w+) : ", kind.str())  # only its text shows a named tuple's fields
    if not items or len(fields) != len(items):
        return tuple(items)
    return collections.namedtuple(kind.annotation_str.rpartition(".")[2], fields)(*items)


def _constant(node: Any) -> Any:
    if node.hasAttribute("name"):
        return None  # a function, which `_body_of_call` finds
    with _eagerly():
        value = node.output().toIValue()
        if not isinstance(value, torch.Tensor):
            return value
        if value.dim() > 0:
            return value.detach().clone()
        return _Number(value.item(), value.dtype, is_constant=True)


def _literal(data: Any, dtype_code: int | None) -> torch.Tensor:
    """TorchScript's own `tensor` makes one that export does not see being made."""
    with _eagerly():
        dtype = None if dtype_code is None else torch.ops.aten.empty([0], dtype=dtype_code).dtype
    return torch.tensor(data, dtype=dtype)


def _was_literal(value: Any) -> bool:
    """A file keeps the 0.5 of `x * 0.5` as a float64 tensor, which would promote differently."""
    return isinstance(value, _Number) and value.is_constant and value.dtype.itemsize == 8


def _fold(node: Any, args: list[Any]) -> _Number | None:
    """Arithmetic on `_Number`s as a `_Number`, so that it can become a size again."""
    plain = tree_map_only(_Number, lambda number: number.value, args)
    is_static = not any(isinstance(v, torch.SymInt | torch.SymFloat) for v in tree_leaves(plain))
    name = node.kind().removesuffix("_")
    if is_static and "rand" not in name:
        with _eagerly():
            result = _call_operator(node, tree_map_only(_Number, _Number.tensor, args))
            is_number = isinstance(result, torch.Tensor) and result.dim() == 0
            return _Number(result.item(), result.dtype) if is_number else None
    if not is_static and name in _ON_SIZES:
        value = _ON_SIZES[name](*plain)
        return _Number(value, torch.int64 if isinstance(value, torch.SymInt) else torch.float32)
    return None


def _call_operator(node: Any, args: list[Any]) -> Any:
    schema = torch._C.parse_schema(node.schema())
    namespace, name = schema.name.split("::")
    packet = getattr(getattr(torch.ops, namespace), name)
    named = {p.name: value for p, value in zip(schema.arguments, args) if p.kwarg_only}
    return getattr(packet, schema.overload_name or "default")(
        *args[: len(args) - len(named)], **named
    )


@contextmanager
def _eagerly() -> Iterator[None]:
    """Step outside export's trace, to compute with real tensors."""
    with _disable_current_modes(), torch._C.DisableTorchFunction():
        yield


def _value(x: Any) -> Any:
    return x.value if isinstance(x, _Number) else x.item() if isinstance(x, torch.Tensor) else x


def _divide(a: Any, b: Any, rounding_mode: str | None = None) -> Any:
    if rounding_mode == "floor":
        return a // b
    return a / b if rounding_mode is None else torch.sym_int(a / b)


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
    "prim::NumToTensor": lambda x: _Number(
        x, torch.float64 if isinstance(x, float) else torch.int64
    ),
    "aten::Int": lambda x: torch.sym_int(_value(x)),
    "aten::Float": lambda x: torch.sym_float(_value(x)),
    "aten::Bool": lambda x: bool(_value(x)),
    "aten::IntImplicit": _value,
    "aten::FloatImplicit": _value,
    "aten::ScalarImplicit": _value,
    "aten::__getitem__": operator.getitem,
    "aten::_set_item": operator.setitem,
    "aten::__is__": operator.is_,
    "aten::__isnot__": operator.is_not,
    "aten::__not__": operator.not_,
    "aten::len": lambda x: x.shape[0] if isinstance(x, torch.Tensor) else len(x),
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
_ON_SIZES: dict[str, Callable[..., Any]] = {
    "aten::add": lambda a, b, alpha: a + b * alpha,
    "aten::sub": lambda a, b, alpha: a - b * alpha,
    "aten::rsub": lambda a, b, alpha: b - a * alpha,
    "aten::mul": operator.mul,
    "aten::div": _divide,
    "aten::floor_divide": operator.floordiv,
    "aten::remainder": operator.mod,
    "aten::neg": operator.neg,
    "aten::detach": lambda x: x,
}
