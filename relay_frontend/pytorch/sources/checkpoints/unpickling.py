"""One file of weights. An object that `weights_only` would refuse is neither imported nor made."""

import argparse
import collections
import pickle
import re
import zipfile
from collections.abc import Collection
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from relay_frontend.pytorch.sources.files import checked_entries

_SAFETENSORS = re.compile(rb".{4}\0{4}\{", re.DOTALL)  # its header's length, and then JSON


class Unread(list[Any]):
    """Stands for any class or function that a pickle names. It only keeps what it is given."""

    __hash__ = object.__hash__  # type: ignore[assignment]
    __eq__ = object.__eq__
    arguments: tuple[Any, ...] = ()
    state: Any = None

    def __new__(cls, *arguments: Any) -> "Unread":
        return super().__new__(cls)

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


def read_file(path: Path) -> Any:
    try:
        with open(path, "rb") as file:
            is_safetensors = path.suffix == ".safetensors" or _SAFETENSORS.match(file.read(9))
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror or error}") from error
    is_archive = not is_safetensors and zipfile.is_zipfile(path)
    if is_archive and "constants.pkl" in checked_entries(path):
        raise ValueError(f"{path} is a TorchScript model, not weights; give it as the model")
    try:
        if is_safetensors:
            return safetensors.torch.load_file(path)
        return _from_archive(path) if is_archive else _unpickled(path, (), (), mapped=False)
    except Exception as error:  # a damaged file fails in any of many readers
        refused = re.search(r"GLOBAL (\S+)", str(error))
        detail = f": it needs {refused[1]}, which is not unpickled" if refused else ""
        raise ValueError(f"{path} is damaged, or holds more than a state dict{detail}") from error


def _from_archive(path: Path) -> Any:
    """`weights_only` gives items only to real dicts, and a pickle does not say which have any."""
    names = set(torch.serialization.get_unsafe_globals_in_checkpoint(path)) - {"argparse.Namespace"}
    try:
        return _unpickled(path, names, {name for name in names if "dict" in name.lower()})
    except (pickle.UnpicklingError, TypeError, IndexError):  # earlier releases try, on a list
        return _unpickled(path, names, {name for name in names if not name.startswith("numpy.")})


def _unpickled(
    path: Path, names: Collection[str], dicts: Collection[str], mapped: bool = True
) -> Any:
    """If it is `mapped`, an optimiser's state takes no memory."""
    stand_ins: list[Any] = [(_stand_in(name, name in dicts), name) for name in names]
    with torch.serialization.safe_globals([argparse.Namespace, Unread, *stand_ins]):
        return torch.load(path, map_location="cpu", weights_only=True, mmap=mapped)


def _stand_in(name: str, is_dict: bool) -> Any:
    if name == "builtins.getattr":  # it gives a method, which the pickle may go on to call
        return lambda *_: Unread
    return type(name, (_AnyDict if is_dict else Unread,), {})


class _AnyDict:
    def __new__(cls, *_: Any) -> Any:
        return collections.OrderedDict()
