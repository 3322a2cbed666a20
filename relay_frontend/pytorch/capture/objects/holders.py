"""The places where a model's Python code can keep something between calls."""

import collections
import contextlib
import functools
import gc
import itertools
import operator
import pickle
import random
import sys
import threading
import types
import weakref
from collections.abc import Callable, Iterable, Iterator, MutableMapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

Contents = dict[Any, Any]

PYTHON_RANDOM, NUMPY_RANDOM = "random", "numpy.random"  # the paths of the global generators

# Their code keeps nothing of a model's, and what it does keep is theirs to manage.
_CORE = sys.stdlib_module_names | {
    *("torch", "numpy", "sympy", "tvm", "tvm_ffi"),
    *("relay_frontend", "schedules", "topi_ext"),
}
_PLAIN = (type(None), bool, int, float, str, bytes)
_OPEN = (
    *(torch.nn.Module, types.SimpleNamespace, threading.local),
    *(collections.UserDict, weakref.WeakKeyDictionary, weakref.WeakValueDictionary),
)
_CACHED_FUNCTION = type(functools.cache(print))
_LARGEST_ARRAY = 2**20  # bytes; a larger array is taken for a table, and is not copied


@dataclass(frozen=True, eq=False)
class Holder:
    """Something mutable, whose contents are read and written as a dict."""

    path: str
    read: Callable[[], Contents]
    write: Callable[[Contents], None]
    container: Any = None
    """The list, dict, set or array itself, if it is one."""


def holders_of(roots: Iterable[Any]) -> list[Holder]:
    """The attributes, containers, classes, globals and caches that `roots` and their code reach."""
    search = _Search()
    search.pending += [("self", root) for root in roots]
    search.pending += [(PYTHON_RANDOM, vars(random)["random"].__self__)]
    search.holders.append(_pickled(NUMPY_RANDOM, np.random.get_state, np.random.set_state))
    search.run()
    return search.holders


class _Search:
    """Follows all attributes of a layer or a table, and of other objects those that code names."""

    def __init__(self) -> None:
        self.holders: list[Holder] = []
        self.pending: collections.deque[tuple[str, Any]] = collections.deque()
        self._seen: dict[int, Any] = {}
        self._names = {"forward"}
        self._unnamed = collections.defaultdict[str, list[tuple[str, Any]]](list)

    def run(self) -> None:
        while self.pending:
            path, value = self.pending.popleft()
            if type(value) not in _PLAIN and id(value) not in self._seen:
                self._seen[id(value)] = value
                self._visit(path, value)

    def _visit(self, path: str, value: Any) -> None:
        kind = type(value)  # `isinstance` would wake a lazy proxy
        if issubclass(kind, type):
            self._visit_class(value)
        elif kind is types.FunctionType:
            self._visit_function(value)
        elif kind is _CACHED_FUNCTION:
            self.pending.append((path, value.__wrapped__))
            if not _is_library(getattr(value, "__module__", None)):
                self.holders.append(_cache(f"the cache of {path}", value))
        elif not issubclass(kind, types.ModuleType):
            self.pending += [(path, part) for part in _wrapped_by(value)]
            self._visit_contents(path, value)
            self._visit_attributes(path, value)

    def _visit_contents(self, path: str, value: Any) -> None:
        kind = type(value)
        if issubclass(kind, tuple | frozenset):
            self.pending += [(path, item) for item in value]
        elif issubclass(kind, dict | list | set | collections.deque):
            self.holders.append(holder := _container(path, value))
            self.pending += [(place(path, key), item) for key, item in holder.read().items()]
        elif issubclass(kind, np.ndarray):
            if value.flags.writeable and value.nbytes <= _LARGEST_ARRAY and value.dtype != object:
                holder = _pickled(path, value.view, functools.partial(np.copyto, value))
                self.holders.append(replace(holder, container=value))
        elif issubclass(kind, Iterator) and kind.__module__ in ("builtins", "itertools"):
            self.holders.append(_iterator(path))
        elif kind is random.Random:
            self.holders.append(_pickled(path, value.getstate, value.setstate))
        elif kind is np.random.RandomState:
            self.holders.append(_pickled(path, value.get_state, value.set_state))
        elif kind is np.random.Generator:
            bits = value.bit_generator
            setter = functools.partial(setattr, bits, "state")
            self.holders.append(_pickled(path, lambda: bits.state, setter))

    def _visit_attributes(self, path: str, value: Any) -> None:
        kind = type(value)
        is_table = issubclass(kind, MutableMapping) and not _is_core(kind.__module__)
        is_open = is_table or issubclass(kind, _OPEN)
        if not is_open and _is_library(kind.__module__):
            return
        self.pending.append((path, kind))
        holders = [_slots(path, value)] if hasattr(kind, "__slots__") else []
        if kind.__dictoffset__ or issubclass(kind, threading.local):
            holders.append(_container(path, vars(value)))
        self.holders += holders
        for holder in holders:
            if is_open:
                self.pending += [(place(path, name), x) for name, x in holder.read().items()]
            else:
                self._follow_if_named(path, holder.read())

    def _visit_class(self, kind: type) -> None:
        self.pending += [("", base) for base in kind.__bases__]
        if not _is_library(kind.__module__):
            self.holders.append(holder := _class(kind))
            self._follow_if_named(kind.__name__, holder.read())

    def _visit_function(self, function: types.FunctionType) -> None:
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or ()))
        closure = _closure(cells)
        self.pending += closure.read().items()  # a library's decorator may hold the user's code
        if _is_library(function.__globals__.get("__name__")):
            return
        self.holders.append(closure)
        parts = vars(function), function.__defaults__, function.__kwdefaults__
        self.pending += [(function.__name__, part) for part in parts]
        names = set(_names_in(function.__code__))
        for name in names - self._names:
            self.pending += self._unnamed.pop(name, ())
        self._names |= names
        # A module that the function imports is not among its globals.
        modules = [sys.modules[name] for name in names if name in sys.modules]
        namespaces = [function.__globals__, *(module.__dict__ for module in modules if module)]
        for namespace in namespaces:
            if not _is_core(namespace.get("__name__")):
                self.holders.append(holder := _globals(namespace, names))
                self.pending += (found := holder.read()).items()
                inner = (
                    x.__dict__ for x in found.values() if issubclass(type(x), types.ModuleType)
                )
                namespaces += [new for new in inner if all(new is not old for old in namespaces)]

    def _follow_if_named(self, path: str, attributes: Contents) -> None:
        for name, value in attributes.items():
            is_implicit = name.startswith("__") and name not in ("__init__", "__init_subclass__")
            is_named = is_implicit or name in self._names
            (self.pending if is_named else self._unnamed[name]).append((place(path, name), value))


def place(path: str, key: Any) -> str:
    """The name of a holder's entry, for messages."""
    if isinstance(key, str) and key not in ("", "_modules"):
        return f"{path}.{key}" if path else key
    return path


def _is_core(module: Any) -> bool:
    return str(module).partition(".")[0] in _CORE


@functools.cache
def _is_library(module: Any) -> bool:
    """Whether its code is no part of a model, as that of an installed logger or test runner is."""
    namespace = getattr(sys.modules.get(module), "__dict__", {})
    is_installed = "-packages" in str(namespace.get("__file__"))
    uses_torch = not namespace.keys().isdisjoint(("torch", "nn", "F", "Tensor"))
    return _is_core(module) or (is_installed and not uses_torch)


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names_in(constant)
        elif isinstance(constant, str) and constant.isidentifier():  # as `getattr` takes it
            yield constant


def _wrapped_by(value: Any) -> tuple[Any, ...]:
    parts = {
        types.MethodType: ("__func__", "__self__"),
        staticmethod: ("__func__",),
        classmethod: ("__func__",),
        property: ("fget", "fset"),
        functools.cached_property: ("func",),
        functools.partial: ("func", "args", "keywords"),
        functools.partialmethod: ("func", "args", "keywords"),
    }
    return tuple(getattr(value, name) for name in parts.get(type(value), ()))


def _container(path: str, container: Any) -> Holder:
    """A subclass may forbid changes, so these use the methods of its base."""
    bases = (collections.OrderedDict, dict, list, set, collections.deque)
    base: Any = next(base for base in bases if isinstance(container, base))

    def read() -> Contents:
        if issubclass(base, dict):
            return dict(base.items(container))
        items = list(base.__iter__(container))
        return {id(item): item for item in items} if base is set else dict(enumerate(items))

    def write(contents: Contents) -> None:
        if not issubclass(base, dict):
            base.clear(container)
            (base.update if base is set else base.extend)(container, contents.values())
            return
        # Another thread may be running the layer whose attributes these are, so they stay in place.
        kept = [key for key in read() if key in contents]
        is_in_order = kept == list(contents)[: len(kept)]
        for key in read():
            if key not in contents or not is_in_order:
                base.__delitem__(container, key)
        for key, value in contents.items():
            base.__setitem__(container, key, value)

    return Holder(path, read, write, container)


def _entries(
    path: str,
    read: Callable[[], Contents],
    assign: Callable[[str, Any], None],
    delete: Callable[[str], None],
) -> Holder:
    def write(contents: Contents) -> None:
        present = read()
        for name in present.keys() - contents.keys():
            delete(name)
        for name, value in contents.items():
            if name not in present or present[name] is not value:
                assign(name, value)

    return Holder(path, read, write)


def _class(kind: type) -> Holder:
    def read() -> Contents:
        # Python adds these to a class when it is first copied or inspected.
        own = ("__slotnames__", "__annotations__")
        return {name: value for name, value in vars(kind).items() if name not in own}

    assign, delete = functools.partial(setattr, kind), functools.partial(delattr, kind)
    return _entries(kind.__name__, read, assign, delete)


def _globals(namespace: dict[str, Any], names: set[str]) -> Holder:
    def read() -> Contents:
        return {name: namespace[name] for name in names if name in namespace}

    def delete(name: str) -> None:
        if not isinstance(namespace[name], types.ModuleType):  # an import cannot be undone
            del namespace[name]

    return _entries("", read, functools.partial(operator.setitem, namespace), delete)


def _closure(cells: dict[str, types.CellType]) -> Holder:
    def read() -> Contents:
        contents = {}
        for name, cell in cells.items():
            with contextlib.suppress(ValueError):  # it is empty
                contents[name] = cell.cell_contents
        return contents

    return _entries(
        "",
        read,
        lambda name, value: setattr(cells[name], "cell_contents", value),
        lambda name: delattr(cells[name], "cell_contents"),
    )


def _slots(path: str, owner: Any) -> Holder:
    slots = {
        name: member
        for kind in type(owner).__mro__
        if "__slots__" in vars(kind)
        for name, member in vars(kind).items()
        if isinstance(member, types.MemberDescriptorType)
    }

    def read() -> Contents:
        contents = {}
        for name, slot in slots.items():
            with contextlib.suppress(AttributeError):  # it is empty
                contents[name] = slot.__get__(owner)
        return contents

    return _entries(
        path,
        read,
        lambda name, value: slots[name].__set__(owner, value),
        lambda name: slots[name].__delete__(owner),
    )


def _cache(path: str, function: Any) -> Holder:
    """`cache_clear` would drop the user's own entries too. One that was evicted stays so."""
    dicts = [x for x in gc.get_referents(function) if type(x) is dict and x is not vars(function)]
    table = dicts[-1]  # any before it are results

    def write(contents: Contents) -> None:
        if not contents:
            function.cache_clear()
        for key, entry in list(table.items()):
            if key not in contents or contents[key] is not entry:
                del table[key]

    return Holder(path, table.copy, write)


def _iterator(path: str) -> Holder:
    """Its place can be neither seen nor set, so it counts as changed at every look."""
    looks = itertools.count()
    return Holder(path, lambda: {"": b"%d" % next(looks)}, lambda _: None)


def _pickled(path: str, get: Callable[[], Any], put: Callable[[Any], Any]) -> Holder:
    """State that is not made of Python objects. The bytes never leave this process."""
    return Holder(
        path,
        lambda: {"": pickle.dumps(get())},
        lambda contents: put(pickle.loads(contents[""])),
    )
