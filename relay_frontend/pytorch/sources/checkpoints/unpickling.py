"""One file of weights. An object that `weights_only` would refuse is neither imported nor made."""

import argparse
import collections
import contextlib
import pickle
import re
import zipfile
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import IO, Any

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
        raise ValueError(_why_unread(path, error)) from error


def _from_archive(path: Path) -> Any:
    names = set(torch.serialization.get_unsafe_globals_in_checkpoint(path)) - {"argparse.Namespace"}
    return _unpickled(path, names, _given_items(path) if names else ())


def _given_items(path: Path) -> set[str]:
    """The classes whose objects get items, which `weights_only` gives only to real dicts."""
    found = set()

    class Noting(Unread):
        def __setitem__(self, *_: Any) -> None:
            found.add(type(self).__name__)

        def __call__(self, *_: Any) -> "Noting":  # it may stand for a method
            return Noting()

    class Inert(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> type:
            return type(f"{module}.{name}", (Noting,), {})

        def persistent_load(self, _: Any) -> None:
            """A tensor's bytes stay unread."""

    with _pickle_in(path) as file:
        Inert(file).load()
    return found


@contextlib.contextmanager
def _pickle_in(path: Path) -> Iterator[IO[bytes]]:
    with zipfile.ZipFile(path) as archive:
        name = next(name for name in archive.namelist() if name.endswith("/data.pkl"))
        with archive.open(name) as file:
            yield file


def _why_unread(path: Path, error: Exception) -> str:
    with contextlib.suppress(Exception), _pickle_in(path) as file:  # it may be no archive
        if (start := file.read(2)) in (b"\x80\x04", b"\x80\x05"):
            return (
                f"{path} was saved with pickle_protocol={start[1]}, which weights_only cannot "
                "read; save it again without that option"
            )
    refused = re.search(r"GLOBAL (\S+)", str(error))
    detail = f": it needs {refused[1]}, which is not unpickled" if refused else ""
    return f"{path} is damaged, or holds more than a state dict{detail}"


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
