"""Caches that an earlier call filled, and that are keyed by the sizes of its inputs.

`if self.shape != x.shape:` ties a trace to the sizes of that call, or rules just those out. With
a key that equals nothing, the model fills its cache again, from the dynamic sizes. That is the
same model only if the cache holds what would be put there, which a learned table does not.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import sympy
import torch
from torch.export import Dim, ExportedProgram

from relay_frontend.pytorch.capture.checks.stored_sizes import Equation, inputs_giving
from relay_frontend.pytorch.capture.constants import following_constants
from relay_frontend.pytorch.capture.dims import Axes, as_hints, declared_axes
from relay_frontend.pytorch.capture.exporting import Trace, export
from relay_frontend.pytorch.capture.objects.holders import holders_of
from relay_frontend.pytorch.capture.objects.preserving import Change, Snapshot
from relay_frontend.pytorch.capture.size_guards import any_size, shape_env_of
from relay_frontend.pytorch.capture.torchscript.known import eagerly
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
    failure = missed = None
    try:
        traced = trace(module, args, kwargs, dynamic_shapes)
        missed = traced[0]
    except ValueError as error:
        failure = error
    if dynamic_shapes and (failure or _ties_a_size(traced[0])):  # the example may have hit one
        missed = _trace_at_other_sizes(module, args, kwargs, dynamic_shapes) or missed
    keys = _keys_among(missed.changes) if missed else []
    with contextlib.ExitStack() as stack:
        if missed and keys and _is_refilled_alike(module, (args, kwargs), missed.program, keys):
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


def _trace_at_other_sizes(
    module: torch.nn.Module, args: Any, kwargs: Any, dynamic_shapes: Any
) -> Trace | None:
    """If it changes anything. Twice the example's sizes are multiples of whatever those are."""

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
            trace = export(module, args, kwargs, hints)
    except Exception:  # the user's code runs here, and may raise anything
        return None
    return trace if trace.changes else None


def _keys_among(changes: list[Change]) -> list[Change]:
    """The stored sizes. A model that stores none may compare the shapes of the cached tensors."""
    keys = [change for change in changes if _stale(change.old, change.new) is not change.old]
    return [key for key in keys if not isinstance(key.old, torch.Tensor)] or keys


def _is_refilled_alike(
    module: torch.nn.Module, examples: Any, program: ExportedProgram, keys: list[Change]
) -> bool:
    """Whether a miss at the stored sizes leaves the caches as they are now."""
    equations = [equation for key in keys for equation in _equations(key.old, key.new)]
    refill = _Refill(module)
    with following_constants(refill) as refill.value_of, _out_of_date(keys):
        for call in inputs_giving(equations, program, examples):
            try:
                export(refill, (call,), {})
            except _Compared as outcome:
                return outcome.is_alike
            except Exception:  # the user's code runs here, and may not take these sizes
                continue
    return False


def _equations(old: Any, new: Any) -> Iterator[Equation]:
    if _stale(old, new) is old:
        return
    if isinstance(old, int):
        yield sympy.sympify(new), old
    elif isinstance(old, torch.Tensor):
        yield from _equations(old.shape, new.shape)
    else:
        for pair in zip(old, new):
            yield from _equations(*pair)


class _Refill(torch.nn.Module):
    """A call that misses. What a call that hits changes too is a record, and no cache."""

    value_of: Callable[[torch.Tensor], torch.Tensor | None]

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, call: Any) -> None:
        holders = holders_of([self.model])

        def changed_by_a_call() -> set[Any]:
            before = Snapshot(holders)
            self.model(*call[0], **call[1])
            return {(c.holder, c.key) for c in before.changes() if not self._is_alike(c.old, c.new)}

        by_a_miss = changed_by_a_call()
        raise _Compared(not by_a_miss or by_a_miss <= changed_by_a_call())

    def _is_alike(self, old: Any, new: Any) -> bool:
        old = old.held if isinstance(old, _NoTensor) else old
        if isinstance(old, torch.Tensor) and isinstance(new, torch.Tensor):
            old, new = self.value_of(old), self.value_of(new)
            if old is None or new is None or old.shape != new.shape:
                return False
            with eagerly():
                return torch.allclose(old.to(new), new, equal_nan=True)
        if isinstance(old, dict) and isinstance(new, dict):
            return self._is_alike(list(old.items()), list(new.items()))
        if isinstance(old, tuple | list) and isinstance(new, tuple | list):
            return len(old) == len(new) and all(map(self._is_alike, old, new))
        if isinstance(old, np.ndarray) or isinstance(new, np.ndarray):
            return np.array_equal(old, new)
        return isinstance(old, _NoSize) or old == new


class _Compared(BaseException):
    """Ends a trace whose graph is not wanted. Export takes any other error for the model's."""

    def __init__(self, is_alike: bool) -> None:
        self.is_alike = is_alike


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
    if type(old) is int and old > 0 and isinstance(new, torch.SymInt):  # others mean "empty"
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
        self.held = tensor
        self.shape = shape
        self.dtype = tensor.dtype
        self.device = tensor.device

    def size(self, axis: int | None = None) -> Any:
        return self.shape if axis is None else self.shape[axis]
