"""A copy of a model that shares its weights, and that a run may change freely."""

import contextlib
import copy
import functools
import inspect
import types
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn
from torch.nn.modules.lazy import LazyModuleMixin
from torch.nn.parameter import UninitializedParameter, is_lazy

from relay_frontend.pytorch.internals import BatchNorm, buffers_of, parameters_of, undo_compile

Layers = dict[nn.Module, tuple[str, nn.Module]]
"""The name and the original of each copied module."""

_SHARED = (torch.Tensor, torch.fx.Graph, torch.fx.Node, torch.fx.GraphModule)


def twin_of(model: Any) -> tuple[Any, Layers]:
    """A module, or a function that uses some, with each module replaced by a copy."""
    originals = {module: name for root in _roots(model) for name, module in _named(*root)}
    memo: dict[int, Any] = {id(module): object.__new__(type(module)) for module in originals}
    for module in originals:
        for value in _attributes(module):
            if isinstance(value, _SHARED):
                memo.setdefault(id(value), value)
            elif inspect.isfunction(value):
                memo[id(value)] = _rebound(value, memo)
    for module in originals:
        twin = memo[id(module)]
        vars(twin).update({key: _copied(value, memo) for key, value in vars(module).items()})
        _prepare(twin)
    layers = {memo[id(module)]: (name, module) for module, name in originals.items()}
    return _rebound(model, memo), layers


def _roots(model: Any) -> list[tuple[str, nn.Module]]:
    if isinstance(model, nn.Module):
        return [("", model)]
    if isinstance(model, functools.partial):
        parts = (model.func, *model.args, *model.keywords.values())
        return [root for part in parts for root in _roots(part)]
    if inspect.ismethod(model):
        return _roots(model.__self__)
    if not inspect.isfunction(model):
        return []
    variables = inspect.getclosurevars(model)
    used = {**variables.globals, **variables.nonlocals}
    return [(name, value) for name, value in used.items() if isinstance(value, nn.Module)]


def _named(prefix: str, root: nn.Module) -> list[tuple[str, nn.Module]]:
    # TorchScript's state is in C++, out of a copy's reach.
    named = root.named_modules(prefix=prefix)
    return [(name, part) for name, part in named if not isinstance(part, torch.jit.ScriptModule)]


def _attributes(module: nn.Module) -> Iterator[Any]:
    """Each attribute, and the items of those that are containers."""
    for value in vars(module).values():
        yield value
        if isinstance(value, dict | list | tuple):
            yield from value.values() if isinstance(value, dict) else value


def _copied(value: Any, memo: dict[int, Any]) -> Any:
    if isinstance(value, torch.jit.ScriptModule):
        return value
    try:
        return copy.deepcopy(value, memo)
    except Exception:  # a lock or an open file, which is shared; the rest of a container is not
        memo.pop(id(value), None)
        if not isinstance(value, dict):
            return copy.copy(value) if isinstance(value, list | set) else value
        copied = memo[id(value)] = copy.copy(value)
        copied.update({key: _copied(item, memo) for key, item in value.items()})
        return copied


def _rebound(value: Any, memo: dict[int, Any]) -> Any:
    """`value`, using the copies in `memo` where it used their originals."""
    if isinstance(value, functools.partial):
        keywords = {key: _rebound(item, memo) for key, item in value.keywords.items()}
        args = [_rebound(item, memo) for item in value.args]
        return functools.partial(_rebound(value.func, memo), *args, **keywords)
    if inspect.ismethod(value):
        return types.MethodType(value.__func__, _rebound(value.__self__, memo))
    if not inspect.isfunction(value):
        return memo.get(id(value), value)

    def cell(old: types.CellType) -> types.CellType:
        with contextlib.suppress(ValueError, KeyError):  # empty, or not copied
            return types.CellType(memo[id(old.cell_contents)])
        return old

    names = value.__globals__
    copies = {name: memo[id(item)] for name, item in names.items() if id(item) in memo}
    closure = tuple(map(cell, value.__closure__ or ()))
    function = types.FunctionType(
        value.__code__, names | copies if copies else names, None, value.__defaults__, closure
    )
    function.__kwdefaults__ = value.__kwdefaults__
    return functools.update_wrapper(function, value)


def _prepare(twin: nn.Module) -> None:
    undo_compile(twin)
    if isinstance(twin, BatchNorm):
        twin.training = False  # the shape is the same, and a batch of one is then allowed
    if isinstance(twin, LazyModuleMixin):
        twin.reset_parameters = lambda: None
        for table in (parameters_of(twin), buffers_of(twin)):
            table.update({key: _unsized(table, key) for key in table if is_lazy(table[key])})


def _unsized(table: dict[str, Any], key: str) -> UninitializedParameter:
    """A lazy weight that can become a fake tensor, whose sizes may be symbolic."""
    weight = UninitializedParameter()
    dtype = table[key].dtype
    weight.materialize = lambda shape, *_, **__: table.update(
        {key: torch.empty(shape, dtype=dtype)}
    )
    return weight
