"""The saved model: an uncompressed zip archive, described in docs/file-formats.md."""

import dataclasses
import importlib.metadata
import json
import os
import struct
import zipfile
import zlib
from collections.abc import Callable
from typing import Any, BinaryIO

import numpy as np

from relay_frontend.runtime import arrays
from relay_frontend.runtime.artifact import Artifact
from relay_frontend.runtime.metadata_types import Metadata, StoredWeight
from relay_frontend.vision.preprocessing import Preprocessing
from schedules.host import typed_json
from schedules.host.atomic_write import atomic_write
from schedules.host.destinations import Kind
from schedules.host.machine import Machine

FORMAT_VERSION = 1
LONGEST_METADATA = 32 << 20  # bytes

_METADATA = "model.json"
_LIBRARY = "library.so"
_WEIGHTS = "weights.bin"
# The archive's comment, and so the file's end: this, then the CRC-32 of all before it, in hex.
_SEAL = b"topi-ext model crc32="
_CHECKSUM_SIZE = 8
_READ_BYTES = 1 << 20  # at a time, so that sealing needs no second copy of the weights
_LOCAL_HEADER = struct.Struct("<26xHH")  # a member's; it ends with the name's and extra's lengths
_ZIP64_EXTRA_SIZE = 20
_PADDING_EXTRA = struct.Struct("<HHH")  # zipalign's extra field: id, length, alignment
_PADDING_ID = 0xD935
_MALFORMED = zipfile.BadZipFile, struct.error, LookupError, TypeError, AttributeError, RuntimeError

# By its first member's header, so that a model which was cut short is one too.
KIND = Kind.beginning("a compiled model", rb"PK\x03\x04.{26}" + _WEIGHTS.encode())


def write(artifact: Artifact, path: str | os.PathLike[str], *, private: bool = False) -> None:
    """Save `artifact`. Whatever goes wrong, a file already at `path` stays whole."""
    with atomic_write(path, private=private) as file:
        with zipfile.ZipFile(file, "w") as archive:
            archive.comment = _SEAL + bytes(_CHECKSUM_SIZE)
            table = []
            with archive.open(_aligned_member(_WEIGHTS, file), "w", force_zip64=True) as member:
                offset = 0
                for weight in map(arrays.for_kernels, artifact.weights):
                    table.append(
                        {"offset": offset, "dtype": weight.dtype.name, "shape": weight.shape}
                    )
                    offset += member.write(weight.reshape(-1).view(np.uint8).data)
                    offset += member.write(bytes(-offset % arrays.ALIGNMENT))
            archive.writestr(zipfile.ZipInfo(_LIBRARY), artifact.library)
            metadata = json.dumps(_metadata(artifact, table))
            _check_length(len(metadata))
            archive.writestr(zipfile.ZipInfo(_METADATA), metadata)
        _seal(file)


def read(path: str | os.PathLike[str], opener: Callable[[str, int], int] | None = None) -> Artifact:
    """The artifact saved at `path`. None of its code is loaded. `opener` is as for `open`."""
    try:
        with open(path, "rb", opener=opener) as file:
            contents = _verified_contents(file)
            with zipfile.ZipFile(file) as archive:
                members = {info.filename: _stored(contents, info) for info in archive.infolist()}
        _check_length(len(members[_METADATA]))
        metadata = json.loads(members[_METADATA].tobytes())
        _require_known_versions(metadata)
        return _artifact(typed_json.convert(metadata, Metadata), members)
    except ValueError as error:
        raise ValueError(f"cannot load {os.fspath(path)}: {error}") from None
    except _MALFORMED as error:
        raise ValueError(f"cannot load {os.fspath(path)}: it is malformed ({error!r})") from None


def _check_length(length: int) -> None:
    if length > LONGEST_METADATA:
        raise ValueError(
            f"a model's {_METADATA} may have {LONGEST_METADATA:,} bytes, but this has {length:,}"
        )


def _tvm_version() -> str:
    return importlib.metadata.version("apache-tvm")


def _aligned_member(name: str, file: BinaryIO) -> zipfile.ZipInfo:
    """A member whose data, if it is written next, starts at an aligned offset in `file`."""
    header = _LOCAL_HEADER.size + len(name) + _PADDING_EXTRA.size + _ZIP64_EXTRA_SIZE
    padding = -(file.tell() + header) % arrays.ALIGNMENT
    info = zipfile.ZipInfo(name)
    info.extra = _PADDING_EXTRA.pack(_PADDING_ID, 2 + padding, arrays.ALIGNMENT) + bytes(padding)
    return info


def _metadata(artifact: Artifact, weights: list[dict[str, Any]]) -> dict[str, Any]:
    return {
        "format_version": FORMAT_VERSION,
        "tvm_version": _tvm_version(),
        "machine": _described(artifact.machine),
        "signature": dataclasses.asdict(artifact.signature),
        "weights": weights,
        "kernels": [dataclasses.asdict(kernel) for kernel in artifact.kernels],
        "faults": artifact.faults,
        "preprocessing": artifact.preprocessing and dataclasses.asdict(artifact.preprocessing),
        "labels": artifact.labels,
        **({"reads_unaligned": True} if artifact.reads_unaligned else {}),
        **({"uses_slots": True} if artifact.uses_slots else {}),
        **({"random_weights": True} if artifact.random_weights else {}),
        **({"precision": dataclasses.asdict(artifact.precision)} if artifact.precision else {}),
        **({"name": artifact.name} if artifact.name != "default" else {}),
    }


def _described(machine: Machine) -> dict[str, Any]:
    optional = ("later_gpus", "toolkit")
    fields = dataclasses.asdict(machine).items()
    return {name: value for name, value in fields if value or name not in optional}


def _seal(file: BinaryIO) -> None:
    end = file.seek(-_CHECKSUM_SIZE, os.SEEK_END)
    file.seek(0)
    checksum = 0
    while chunk := file.read(min(_READ_BYTES, end - file.tell())):
        checksum = zlib.crc32(chunk, checksum)
    file.seek(end)
    file.write(b"%08x" % checksum)


def _verified_contents(file: BinaryIO) -> np.ndarray:
    size = file.seek(0, os.SEEK_END)
    file.seek(max(0, size - len(_SEAL) - _CHECKSUM_SIZE))
    ending = file.read()
    if not ending.startswith(_SEAL):
        raise ValueError(f"it is not a topi-ext model, or it was cut short ({size} bytes)")
    # Read, not mapped: copying another file over a mapped one would change or crash the model.
    contents = arrays.empty((size,), np.uint8)
    file.seek(0)
    file.readinto(contents.data)  # type: ignore[attr-defined]
    recorded = ending.removeprefix(_SEAL).decode("latin-1")
    found = f"{zlib.crc32(contents[:-_CHECKSUM_SIZE].data):08x}"
    if found != recorded:
        raise ValueError(f"it is damaged: its checksum is {found!r}, but it records {recorded!r}")
    return contents


def _stored(contents: np.ndarray, info: zipfile.ZipInfo) -> np.ndarray:
    lengths = _LOCAL_HEADER.unpack_from(contents.data, info.header_offset)
    start = info.header_offset + _LOCAL_HEADER.size + sum(lengths)
    return contents[start : start + info.file_size]


def _require_known_versions(metadata: dict[str, Any]) -> None:
    if metadata["format_version"] != FORMAT_VERSION:
        raise ValueError(
            f"it has format version {metadata['format_version']}, and this release reads "
            f"version {FORMAT_VERSION}; upgrade topi-ext"
        )
    if metadata["tvm_version"] != _tvm_version():
        raise ValueError(
            f"it was compiled with TVM {metadata['tvm_version']}, but TVM {_tvm_version()} is "
            "installed; install that version or compile the model again"
        )


def _artifact(metadata: Metadata, members: dict[str, np.ndarray]) -> Artifact:
    for info in (*metadata.signature.inputs, *metadata.signature.outputs):
        if info.dtype == "bfloat16":
            arrays.numpy_type(info.dtype)  # so that NumPy knows it by name
    settings = metadata.preprocessing
    return Artifact(
        library=members[_LIBRARY].tobytes(),
        weights=tuple(_weight(members[_WEIGHTS], stored) for stored in metadata.weights),
        signature=metadata.signature,
        machine=metadata.machine,
        kernels=metadata.kernels,
        faults=metadata.faults,
        preprocessing=None if settings is None else Preprocessing.from_settings(settings),
        labels=metadata.labels,
        random_weights=metadata.random_weights,
        precision=metadata.precision,
        reads_unaligned=metadata.reads_unaligned,
        name=metadata.name,
        uses_slots=metadata.uses_slots,
    )


def _weight(data: np.ndarray, stored: StoredWeight) -> np.ndarray:
    if stored.dtype not in arrays.DTYPES:
        raise ValueError(f"a weight has the unknown dtype {stored.dtype!r}")
    return np.ndarray(stored.shape, arrays.numpy_type(stored.dtype), data[stored.offset :])
