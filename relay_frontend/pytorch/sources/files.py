"""Models that PyTorch has saved."""

import contextlib
import importlib
import re
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path

from relay_frontend.pytorch.internals import pytree
from relay_frontend.pytorch.sources import embedded_code
from relay_frontend.pytorch.sources.source import Source

_TRANSFORMERS_CLASS = re.compile(rb'type\\": \\"(transformers(?:\.[A-Za-z]\w*)+)\\"')
_CHUNK_BYTES = 16 << 20


def from_file(path: Path) -> Source:
    # Operators must be registered before a graph that names them is read.
    for library in ("torchvision", "relay_frontend.pytorch.functional"):
        importlib.import_module(library)
    entries = checked_entries(path) if zipfile.is_zipfile(path) else set()
    if not entries & {"archive_format", "serialized_exported_program.json", "data.pkl"}:
        raise ValueError(f"{path} is damaged, or is not a .pt2 or TorchScript file")
    if "data.pkl" in entries and "constants.pkl" not in entries:
        raise ValueError(
            f"{path} was written by torch.save, and holds no graph; save the model with "
            "torch.export.save or torch.jit.save, or name the model and give this as --weights"
        )
    try:
        with open(path, "rb") as file:  # given a path, PyTorch wants it to end in .pt2
            if "constants.pkl" in entries:
                with warnings.catch_warnings(action="ignore"):  # that TorchScript is deprecated
                    return Source(embedded_code.load_script(file).eval())
            with _transformers_classes(path):
                program = embedded_code.load_program(file)
    except Exception as error:  # a damaged archive fails in any of many readers
        raise ValueError(f"cannot read {path}: {error}") from error
    return Source(program, *(program.example_inputs or ()))


def checked_entries(path: Path) -> set[str]:
    """The names in an archive whose checksums hold. PyTorch writes those, but never reads them."""
    try:
        with zipfile.ZipFile(path) as archive:
            for entry in archive.infolist():
                if entry.CRC:  # `set_crc32_options(False)` leaves them zero
                    with archive.open(entry) as member:
                        while member.read(_CHUNK_BYTES):
                            pass
            return {name.rpartition("/")[2] for name in archive.namelist()}
    except Exception as error:  # a damaged archive fails in any of many readers
        raise ValueError(f"{path} is damaged: {error}") from error


@contextlib.contextmanager
def _transformers_classes(path: Path) -> Iterator[None]:
    """Let a `.pt2` file's output classes be read: as themselves, or else as the dicts they are."""
    with zipfile.ZipFile(path) as archive:
        graphs = [archive.read(name) for name in archive.namelist() if name.endswith(".json")]
    # Only transformers is imported, since a file must not choose what runs.
    names = {name.decode() for graph in graphs for name in _TRANSFORMERS_CLASS.findall(graph)}
    known = pytree.SERIALIZED_TYPE_TO_PYTHON_TYPE
    for name in names - known.keys():
        with contextlib.suppress(ImportError):
            importlib.import_module(name.rpartition(".")[0])
    absent = names - known.keys()
    known.update(dict.fromkeys(absent, dict))
    try:
        yield
    finally:
        for name in absent:
            del known[name]
