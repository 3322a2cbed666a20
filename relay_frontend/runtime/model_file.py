"""The saved model: an uncompressed zip archive, described in docs/file-formats.md."""

import contextlib
import dataclasses
import importlib.metadata
import io
import json
import os
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, BinaryIO

import numpy as np

from relay_frontend.runtime import arrays
from relay_frontend.runtime.artifact import Artifact
from relay_frontend.runtime.saved import sealed_zip
from relay_frontend.runtime.saved.metadata_types import Metadata, StoredWeight
from relay_frontend.vision.preprocessing import Preprocessing
from schedules.host import typed_json
from schedules.host.atomic_write import atomic_write
from schedules.host.destinations import Kind
from schedules.host.machine import Machine

FORMAT_VERSION = 2  # of a library with our runtime in it
ON_TVM = 1  # the version of any other
LONGEST_METADATA = 32 << 20  # bytes

_METADATA = "model{}.json"  # the first target's has no number
_LIBRARY = "library{}.so"
_WEIGHTS = "weights.bin"
_INDEX = "index.bin"
_INDEX_ROW = 7  # words
_WORD = np.dtype("<u8")

# By its first member's header, so that a model which was cut short is one too.
KIND = Kind.beginning("a compiled model", rb"PK\x03\x04.{26}" + _WEIGHTS.encode())


def write(artifact: Artifact, path: str | os.PathLike[str], *, private: bool = False) -> None:
    """Save `artifact`. Whatever goes wrong, a file already at `path` stays whole."""
    with atomic_write(path, private=private) as file:
        _write(artifact, file)


def to_bytes(artifact: Artifact) -> bytes:
    file = io.BytesIO()
    _write(artifact, file)
    return file.getvalue()


def read(
    path: str | os.PathLike[str],
    opener: Callable[[str, int], int] | None = None,
    *,
    mapped: bool = False,
) -> Artifact:
    """The artifact saved at `path`. None of its code is loaded. `opener` is as for `open`."""
    return _artifact_in(read_members(path, opener, mapped=mapped), os.fspath(path))


def read_members(
    path: str | os.PathLike[str],
    opener: Callable[[str, int], int] | None = None,
    *,
    mapped: bool = False,
) -> dict[str, np.ndarray]:
    with _blaming(os.fspath(path)), open(path, "rb", opener=opener) as file:
        return sealed_zip.members(file, mapped)


def from_bytes(contents: bytes) -> Artifact:
    with _blaming("a pickled model"):
        members = sealed_zip.members(io.BytesIO(contents), False)
    return _artifact_in(members, "a pickled model")


def descriptions_in(members: Mapping[str, np.ndarray], name: str) -> list[Metadata]:
    """Each target's metadata, whichever TVM made it."""
    with _blaming(name):
        first = _description(members, 0)
        return [first, *(_description(members, n) for n in range(1, len(first.targets)))]


def library_in(members: Mapping[str, np.ndarray], number: int) -> np.ndarray:
    return members[_LIBRARY.format(number or "")]


@contextlib.contextmanager
def _blaming(name: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"cannot load {name}: {error}") from None
    except sealed_zip.MALFORMED as error:
        raise ValueError(f"cannot load {name}: it is malformed ({error!r})") from None


def _write(artifact: Artifact, file: BinaryIO) -> None:
    variants = artifact.variants
    targets = [variant.machine.cpu for variant in variants]
    with sealed_zip.writing(file) as archive:
        start, tables = _write_weights(archive, variants)
        rows = []
        for number, (variant, table) in enumerate(zip(variants, tables)):
            library = archive.add(_LIBRARY.format(number or ""), variant.library)
            text = json.dumps(
                _metadata(variant, table) | ({"targets": targets} if artifact.others else {})
            )
            _check_length(len(text))
            metadata = archive.add(_METADATA.format(number or ""), text.encode())
            checksum = zlib.crc32(variant.library)
            rows.append([library, len(variant.library), checksum, metadata, len(text)])
        if artifact.has_runtime:
            places = [[start + stored["offset"] for stored in table] for table in tables]
            archive.remark = (
                f"format={FORMAT_VERSION:04} index={_write_index(archive, rows, places):016x} "
            )


def _write_weights(
    archive: sealed_zip.Writer, variants: Sequence[Artifact]
) -> tuple[int, list[list[dict[str, Any]]]]:
    """Where they start, and each variant's table. Those that share memory are written once."""
    offsets: dict[tuple[int, int], int] = {}  # by address and size
    kept = []  # so that no address is used twice
    tables: list[list[dict[str, Any]]] = []
    with archive.adding(_WEIGHTS) as (start, member):
        end = 0
        for variant in variants:
            tables.append([])
            for weight in map(arrays.for_kernels, variant.weights):
                kept.append(weight)
                key = weight.ctypes.data, weight.nbytes
                if not weight.size or key not in offsets:
                    offsets[key] = end
                    end += member.write(weight.reshape(-1).view(np.uint8).data)
                    end += member.write(bytes(-end % arrays.ALIGNMENT))
                stored = {"offset": offsets[key], "dtype": weight.dtype.name, "shape": weight.shape}
                tables[-1].append(stored)
    return start, tables


def _write_index(
    archive: sealed_zip.Writer, rows: Sequence[Sequence[int]], places: Sequence[Sequence[int]]
) -> int:
    """What topi_ext.h reads in place of the archive's directory and the JSON. Gives its place."""
    with archive.adding(_INDEX) as (start, member):
        words = [len(rows)]
        table = start + _WORD.itemsize * (1 + _INDEX_ROW * len(rows))
        for row, own in zip(rows, places):
            words += [*row, table, len(own)]
            table += _WORD.itemsize * len(own)
        member.write(
            np.array([*words, *(place for own in places for place in own)], _WORD).tobytes()
        )
    return start


def _check_length(length: int) -> None:
    if length > LONGEST_METADATA:
        raise ValueError(
            f"a model's model.json may have {LONGEST_METADATA:,} bytes, but this has {length:,}"
        )


def _tvm_version() -> str:
    return importlib.metadata.version("apache-tvm")


def _metadata(artifact: Artifact, weights: list[dict[str, Any]]) -> dict[str, Any]:
    return {
        "format_version": FORMAT_VERSION if artifact.has_runtime else ON_TVM,
        "tvm_version": _tvm_version(),
        "machine": _described(artifact.machine),
        "signature": dataclasses.asdict(artifact.signature),
        "weights": weights,
        "kernels": [dataclasses.asdict(kernel) for kernel in artifact.kernels],
        "faults": artifact.faults,
        "preprocessing": artifact.preprocessing and dataclasses.asdict(artifact.preprocessing),
        "labels": artifact.labels,
        **({"frames": artifact.frames} if artifact.frames else {}),
        **({"uses_slots": True} if artifact.uses_slots else {}),
        **({"random_weights": True} if artifact.random_weights else {}),
        **({"precision": dataclasses.asdict(artifact.precision)} if artifact.precision else {}),
        **({"name": artifact.name} if artifact.name != "default" else {}),
    }


def _described(machine: Machine) -> dict[str, Any]:
    optional = ("later_gpus", "toolkit", "uses_amx")
    fields = dataclasses.asdict(machine).items()
    return {name: value for name, value in fields if value or name not in optional}


def _description(members: Mapping[str, np.ndarray], number: int) -> Metadata:
    text = members[_METADATA.format(number or "")]
    _check_length(len(text))
    metadata = json.loads(text.tobytes())
    if metadata["format_version"] not in (ON_TVM, FORMAT_VERSION):
        raise ValueError(
            f"it has format version {metadata['format_version']}, and this release reads "
            f"versions up to {FORMAT_VERSION}; upgrade topi-ext"
        )
    return typed_json.convert(metadata, Metadata)


def _artifact_in(members: Mapping[str, np.ndarray], name: str) -> Artifact:
    descriptions = descriptions_in(members, name)
    with _blaming(name):
        first, *others = (
            _artifact(metadata, library_in(members, number), members[_WEIGHTS])
            for number, metadata in enumerate(descriptions)
        )
    return dataclasses.replace(first, others=tuple(others))


def _artifact(metadata: Metadata, library: np.ndarray, weights: np.ndarray) -> Artifact:
    if metadata.format_version == ON_TVM and metadata.tvm_version != _tvm_version():
        raise ValueError(
            f"it was compiled with TVM {metadata.tvm_version}, but TVM {_tvm_version()} is "
            "installed; install that version or compile the model again"
        )
    for info in (*metadata.signature.inputs, *metadata.signature.outputs):
        if info.dtype == "bfloat16":
            arrays.numpy_type(info.dtype)  # so that NumPy knows it by name
    settings = metadata.preprocessing
    return Artifact(
        library=library.tobytes(),
        weights=tuple(_weight(weights, stored) for stored in metadata.weights),
        signature=metadata.signature,
        machine=metadata.machine,
        kernels=metadata.kernels,
        faults=metadata.faults,
        preprocessing=None if settings is None else Preprocessing.from_settings(settings),
        labels=metadata.labels,
        random_weights=metadata.random_weights,
        precision=metadata.precision,
        has_runtime=metadata.format_version != ON_TVM,
        name=metadata.name,
        uses_slots=metadata.uses_slots,
        frames=metadata.frames,
    )


def _weight(data: np.ndarray, stored: StoredWeight) -> np.ndarray:
    if stored.dtype not in arrays.DTYPES:
        raise ValueError(f"a weight has the unknown dtype {stored.dtype!r}")
    return np.ndarray(stored.shape, arrays.numpy_type(stored.dtype), data[stored.offset :])
