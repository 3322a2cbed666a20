"""How tensors nest in a model's arguments and results, as a tree of plain JSON.

Every node has a "kind". A "tensor" is a leaf, and a "constant" holds its "value". The rest hold
"items": "tuple" and "list"; "dict" and "ordered_dict", with "keys"; "namedtuple" and "class",
with "keys" and the type's "module" and "name"; "per_image", with "keys", as `PerImage` has them;
and, at the root of the inputs, "call", whose "keys" name the arguments and whose "positional" lists
the names that positions stand for. An input that `as_strided` reads has the "order" of its axes in
memory, and may have its "offset" there.
"""

import collections
import dataclasses
import functools
import itertools
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from relay_frontend.runtime import arrays

Tree = dict[str, Any]

_SCALARS = (bool, int, float, str, type(None))
COUNTS = "counts"

# Those that their names do not lead to, such as one that was defined in a function.
_unnamed_classes = weakref.WeakValueDictionary[tuple[str, str], type]()


class Record(tuple[Any, ...]):
    """The fields of a dataclass, standing in for it while a model is captured."""

    stands_for: type
    field_names: tuple[str, ...]


@dataclasses.dataclass(init=False, eq=False)
class PerImage:
    """A list with a dict for each image, while the number of images is not known.

    It has the dicts' tensors, each joined along its first axis, and each image's count of rows.
    """

    def __init__(self, joined: Mapping[str, Any], counts: Any) -> None:
        vars(self).update({**joined, COUNTS: counts})

    def __getitem__(self, _: Any = None) -> NoReturn:
        raise ValueError(
            "with a dynamic batch, a detector's list of results can only be returned as it is; "
            "to work on it in the model, fix the number of images"
        )

    __iter__ = __len__ = __getitem__


def describe(value: Any, is_tensor: Callable[[Any], bool]) -> tuple[Tree, list[Any]]:
    """The tree of `value`, and its tensors in depth-first order."""
    leaves: list[Any] = []

    def node(value: Any) -> Tree:
        if is_tensor(value):
            leaves.append(value)
            return {"kind": "tensor"}
        if isinstance(value, _SCALARS):
            return {"kind": "constant", "value": value}
        fields = fields_of(value)
        if fields is None:
            if not isinstance(value, tuple | list):
                raise TypeError(
                    "a model takes and returns tensors, numbers, strings and None, in tuples, "
                    f"lists, dicts and dataclasses; got a {type(value).__name__}"
                )
            kind = "tuple" if isinstance(value, tuple) else "list"
            return {"kind": kind, "items": [node(item) for item in value]}
        for key in fields:
            if not isinstance(key, _SCALARS):
                raise TypeError(f"a dict's keys must be strings or numbers; got {key!r}")
        items = [node(item) for item in fields.values()]
        return {**_type_of(value), "keys": list(fields), "items": items}

    return node(value), leaves


def describe_call(
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    parameters: Sequence[str],
    is_tensor: Callable[[Any], bool],
) -> tuple[Tree, list[Any]]:
    """The tree of a call, and its tensors: those of `args`, then those of `kwargs` in their order.

    `parameters` names the function's positional parameters, whether or not this call gives them.
    Arguments past its end, which a `*args` takes, are named by their position.
    """
    positional = [*parameters, *(f"args[{i}]" for i in range(len(parameters), len(args)))]
    tree, leaves = describe({**dict(zip(positional, args)), **kwargs}, is_tensor)
    return {**tree, "kind": "call", "positional": positional}, leaves


def bind(call: Tree, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    """What stands at each tensor leaf of `call`, in order. Any other structure is an error."""
    names, positional = call["keys"], call["positional"]
    given = dict(zip(positional, args), **kwargs)
    if len(args) > len(positional):
        raise TypeError(f"{_takes(names)}, but got {len(args)} by position")
    if len(given) < len(args) + len(kwargs):
        twice = next(name for name in positional if name in kwargs)
        raise TypeError(f"input {twice!r} was given both by position and by name")
    if given.keys() != set(names):
        raise TypeError(f"{_takes(names)}, but got {len(given)} ({', '.join(given)})")
    leaves: list[Any] = []
    for name, item in zip(names, call["items"]):
        _collect(item, given[name], name, leaves)
    return leaves


def flat_count(call: Tree) -> int | None:
    """How many tensors `call` takes, if it takes nothing else and they may all go by position."""
    names = call["keys"]
    is_flat = all(item == {"kind": "tensor"} for item in call["items"])  # with no layout to check
    return len(names) if is_flat and call["positional"][: len(names)] == names else None


def tensors_in(tree: Tree) -> Iterator[Tree]:
    """Its tensor leaves, depth first."""
    if tree["kind"] == "tensor":
        yield tree
    for item in tree.get("items", ()):
        yield from tensors_in(item)


def rebuild(tree: Tree, leaves: Iterator[Any]) -> Any:
    """The value that `tree` describes, with its tensors taken from `leaves`."""
    kind = tree["kind"]
    if kind == "tensor":
        return next(leaves)
    if kind == "constant":
        return tree["value"]
    items = [rebuild(item, leaves) for item in tree["items"]]
    if kind in ("tuple", "list"):
        return tuple(items) if kind == "tuple" else items
    fields = dict(zip(tree["keys"], items))
    if kind == "per_image":
        counts = fields.pop(COUNTS)
        return by_image(fields, counts)
    if kind == "ordered_dict":
        return collections.OrderedDict(fields)
    if kind == "namedtuple":
        named = _imported_class(tree)
        if named is None or getattr(named, "_fields", None) != tuple(fields):
            named = _namedtuple(tree["name"].rpartition(".")[2], tuple(fields))
        return named(*items)
    if kind == "class" and (named := _imported_class(tree)):
        if dataclasses.is_dataclass(named) and issubclass(named, Mapping):
            return named(**fields)
        if dataclasses.is_dataclass(named):
            is_alike = all(f.name in fields for f in dataclasses.fields(named) if f.init)
            return instance_of(named, fields) if is_alike else fields
        if issubclass(named, dict) and not issubclass(named, collections.defaultdict):
            return named(fields)
    return fields


def by_image(joined: Mapping[str, Any], counts: Any) -> list[dict[str, Any]]:
    """Each image's rows of the tensors in `joined`, as views."""
    ends = itertools.accumulate(counts.tolist(), initial=0)
    return [
        {key: tensor[start:end] for key, tensor in joined.items()}
        for start, end in itertools.pairwise(ends)
    ]


def instance_of(cls: Any, fields: Mapping[str, Any]) -> Any:
    """A dataclass with just these values: its `__post_init__` has had its effect on them."""
    instance = object.__new__(cls)
    for name, value in fields.items():
        object.__setattr__(instance, name, value)
    return instance


def fields_of(value: Any) -> Mapping[Any, Any] | None:
    """The named parts of `value`, or None if it has none."""
    if isinstance(value, Mapping):
        return value
    if isinstance(value, Record):
        return dict(zip(value.field_names, value))
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return dict(zip(value._fields, value))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        names = [field.name for field in dataclasses.fields(value)]
        # Those that `__post_init__` adds, but neither a cached property nor Python's own.
        added = (name for name in getattr(value, "__dict__", ()) if not hasattr(type(value), name))
        names += [name for name in added if not name.startswith("__")]
        return {name: getattr(value, name) for name in names if hasattr(value, name)}
    return None


def _type_of(value: Any) -> Tree:
    cls = value.stands_for if isinstance(value, Record) else type(value)
    if cls is PerImage:
        return {"kind": "per_image"}
    if cls in (dict, collections.OrderedDict):
        return {"kind": "dict" if cls is dict else "ordered_dict"}
    kind = "namedtuple" if issubclass(cls, tuple) else "class"
    if _class_named(cls.__module__, cls.__qualname__) is None:
        _unnamed_classes[cls.__module__, cls.__qualname__] = cls
    return {"kind": kind, "module": cls.__module__, "name": cls.__qualname__}


def _imported_class(tree: Tree) -> type | None:
    path = tree["module"], tree["name"]
    return _unnamed_classes.get(path) or _class_named(*path)


def _class_named(module: str, name: str) -> type | None:
    # Never imported for this: the module may need torch, and a file must not choose what runs.
    found: Any = sys.modules.get(module)
    for part in name.split("."):
        found = getattr(found, part, None)
    return found if isinstance(found, type) else None


@functools.cache
def _namedtuple(name: str, fields: tuple[str, ...]) -> type:
    return collections.namedtuple(name, fields, rename=True)


def _takes(names: Sequence[str]) -> str:
    return f"the model takes {len(names)} input{'s' * (len(names) != 1)} ({', '.join(names)})"


def _collect(tree: Tree, value: Any, place: str, leaves: list[Any]) -> None:
    if tree["kind"] == "tensor":
        if "order" in tree and arrays.is_torch(value):
            _check_layout(tree, value, place)
        leaves.append(value)
    elif tree["kind"] == "constant":
        # By repr, since 1, 1.0 and True are equal yet give results of different dtypes.
        if repr(value) != repr(tree["value"]):
            got = repr(value) if isinstance(value, _SCALARS) else f"a {type(value).__name__}"
            raise ValueError(
                f"input {place} was compiled as the constant {tree['value']!r}, but got {got}"
            )
    elif tree["kind"] == "per_image":
        counts = np.array([len(image["boxes"]) for image in value], "int64")
        leaves += [
            counts if key == COUNTS else _joined([image[key] for image in value])
            for key in tree["keys"]
        ]
    else:
        for item, (key, part) in zip(tree["items"], _parts(tree, value, place)):
            _collect(item, part, f"{place}[{key!r}]", leaves)


def _check_layout(tree: Tree, tensor: Any, place: str) -> None:
    """Kernels get only its values, where PyTorch would read its memory."""
    order = tree["order"]
    if tensor.dim() != len(order):  # the check of shapes says so
        return
    offset = tree.get("offset", tensor.storage_offset())
    if tensor.permute(order).is_contiguous() and tensor.storage_offset() == offset:
        return
    is_plain = order == sorted(order) and not tree.get("offset")
    advice = (
        "pass its .clone(memory_format=torch.contiguous_format)"
        if is_plain
        else "lay it out as the example was"
    )
    raise ValueError(
        f"as_strided may read other values when input {place} has the strides {tensor.stride()} "
        f"and the storage offset {tensor.storage_offset()}; {advice}"
    )


def _joined(parts: list[Any]) -> Any:
    return sys.modules["torch"].cat(parts) if arrays.is_torch(parts[0]) else np.concatenate(parts)


def _parts(tree: Tree, value: Any, place: str) -> Iterable[tuple[Any, Any]]:
    """The keys and parts of the container `value`, in the order of `tree`."""
    fields = fields_of(value)
    if "keys" in tree and fields is not None:
        if set(fields) != set(tree["keys"]):
            raise ValueError(f"input {place} must have the keys {tree['keys']}, got {list(fields)}")
        return ((key, fields[key]) for key in tree["keys"])
    if tree["kind"] in ("tuple", "list", "namedtuple") and isinstance(value, tuple | list):
        if len(value) != len(tree["items"]):
            raise ValueError(
                f"input {place} must have {len(tree['items'])} items, got {len(value)}"
            )
        return enumerate(value)
    expected = tree.get("name", tree["kind"])
    raise TypeError(f"input {place} must be a {expected}, got a {type(value).__name__}")
