"""Caches that an earlier call filled, and that are keyed by the sizes of its inputs.

`if self.shape != x.shape:` ties a trace to the sizes of that call, or rules just those out. With
a key that equals nothing, the model fills its cache again, from the dynamic sizes.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import sympy
import torch
from torch.export import Dim

from relay_frontend.pytorch.capture.dims import Axes, as_hints, declared_axes
from relay_frontend.pytorch.capture.exporting import Trace, export
from relay_frontend.pytorch.capture.objects.preserving import Change, Snapshot
from relay_frontend.pytorch.capture.size_guards import any_size, shape_env_of
from relay_frontend.pytorch.internals import pytree

Traced = tuple[Trace, list[Axes]]


@contextlib.contextmanager
def missing_caches(
    trace: Callable[..., Traced],
    module: torch.nn.Module,
    args: Any,
    kwargs: Any,
    dynamic_shapes: Any,
) -> Iterator[Traced]:
    """What `trace` gives for the other arguments. Until the end, such caches are out of date."""
    failure = None
    try:
        traced = trace(module, args, kwargs, dynamic_shapes)
        changes = traced[0].changes
    except ValueError as error:
        failure, changes = error, []
    if dynamic_shapes and (failure or _ties_a_size(traced[0])):  # the example may have hit one
        changes = _changes_at_other_sizes(module, args, kwargs, dynamic_shapes) or changes
    with contextlib.ExitStack() as stack:
        if keys := _keys_among(changes):
            stack.enter_context(_out_of_date(keys))
            try:
                traced, failure = trace(module, args, kwargs, dynamic_shapes), None
            except ValueError:  # the model does more with one than compare it, so it is no key
                stack.close()
        if failure:
            raise failure
        yield traced


def _ties_a_size(trace: Trace) -> bool:
    guards = shape_env_of(trace.program).guards
    equations = (fact for guard in guards for fact in guard.expr.atoms(sympy.Eq))
    return any(side.is_number and side != 0 for fact in equations for side in fact.args)


def _changes_at_other_sizes(
    module: torch.nn.Module, args: Any, kwargs: Any, dynamic_shapes: Any
) -> list[Change]:
    """Twice the example's sizes are multiples of whatever those are."""

    def doubled(leaf: Any, axes: Axes) -> Any:
        if not isinstance(leaf, torch.Tensor):
            return leaf
        return leaf.new_empty([size * (1 + (axis in axes)) for axis, size in enumerate(leaf.shape)])

    try:
        declared = declared_axes(module.forward, args, kwargs, dynamic_shapes)
        leaves, tree = pytree.tree_flatten((args, kwargs))
        leaves = list(map(doubled, leaves, declared))
        hints = as_hints(leaves, [dict.fromkeys(axes, Dim.AUTO) for axes in declared])
        args, kwargs = pytree.tree_unflatten(leaves, tree)
        with any_size():
            return export(module, args, kwargs, hints).changes
    except Exception:  # the user's code runs here, and may raise anything
        return []


def _keys_among(changes: list[Change]) -> list[Change]:
    """The stored sizes. A model that stores none may compare the shapes of the cached tensors."""
    keys = [change for change in changes if _stale(change.old, change.new) is not change.old]
    return [key for key in keys if not isinstance(key.old, torch.Tensor)] or keys


@contextlib.contextmanager
def _out_of_date(keys: list[Change]) -> Iterator[None]:
    before = Snapshot([key.holder for key in keys])
    try:
        for key in keys:
            key.holder.write(key.holder.read() | {key.key: _stale(key.old, key.new)})
        yield
    finally:
        before.restore()


def _stale(old: Any, new: Any) -> Any:
    """`old`, with a value that equals nothing wherever `new` has a dynamic size."""
    if type(old) is int and isinstance(new, torch.SymInt):
        return _NoSize()
    if isinstance(old, torch.Tensor) and isinstance(new, torch.Tensor):
        shape = _stale(sizes := old.shape, new.shape)
        return old if shape is sizes else _NoTensor(shape, old)
    if isinstance(old, tuple | list) and isinstance(new, tuple | list) and len(old) == len(new):
        items = list(map(_stale, old, new))
        if any(item is not was for item, was in zip(items, old)):
            return items if isinstance(old, list) else tuple(items)
    return old


class _NoSize:
    """Unequal to every size. Any other use is an error, since its answer would be made up."""

    def __bool__(self) -> bool:
        raise TypeError("a cache's key was used as a number")


class _NoTensor:
    """A cached tensor, of which only the description may be read."""

    def __init__(self, shape: tuple[Any, ...], tensor: torch.Tensor) -> None:
        self.shape = shape
        self.dtype = tensor.dtype
        self.device = tensor.device

    def size(self, axis: int | None = None) -> Any:
        return self.shape if axis is None else self.shape[axis]
