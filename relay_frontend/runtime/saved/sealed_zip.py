"""An uncompressed zip archive that ends in its own checksum. Members are used in place."""

import contextlib
import errno
import mmap
import os
import struct
import zipfile
import zlib
from collections.abc import Iterator
from typing import IO, BinaryIO

import numpy as np

from relay_frontend.runtime import arrays
from schedules.host.native.machine import machine_library

MALFORMED = zipfile.BadZipFile, struct.error, LookupError, TypeError, AttributeError, RuntimeError

# The archive's comment, and so the file, ends in this and the CRC-32 of all before it, in hex.
_SEAL = b"topi-ext model crc32="
_CHECKSUM_SIZE = 8
_READ_BYTES = 1 << 20  # at a time, so that sealing needs no second copy of the weights
_LOCAL_HEADER = struct.Struct("<26xHH")  # a member's; it ends with the name's and extra's lengths
_ZIP64_EXTRA_SIZE = 20
_PADDING_EXTRA = struct.Struct("<HHH")  # zipalign's extra field: id, length, alignment
_PADDING_ID = 0xD935


class Writer:
    """Each member's data starts at an aligned place in the file. `remark` goes before the seal."""

    def __init__(self, archive: zipfile.ZipFile, file: BinaryIO) -> None:
        self.remark = ""
        self._archive = archive
        self._file = file

    @contextlib.contextmanager
    def adding(self, name: str) -> Iterator[tuple[int, IO[bytes]]]:
        """The member's place, and what writes it."""
        header = _LOCAL_HEADER.size + len(name) + _PADDING_EXTRA.size + _ZIP64_EXTRA_SIZE
        padding = -(self._file.tell() + header) % arrays.ALIGNMENT
        info = zipfile.ZipInfo(name)
        info.extra = _PADDING_EXTRA.pack(_PADDING_ID, 2 + padding, arrays.ALIGNMENT) + bytes(
            padding
        )
        with self._archive.open(info, "w", force_zip64=True) as member:
            yield self._file.tell(), member

    def add(self, name: str, data: bytes) -> int:
        with self.adding(name) as (place, member):
            member.write(data)
        return place


@contextlib.contextmanager
def writing(file: BinaryIO) -> Iterator[Writer]:
    with zipfile.ZipFile(file, "w") as archive:
        writer = Writer(archive, file)
        yield writer
        archive.comment = writer.remark.encode() + _SEAL + bytes(_CHECKSUM_SIZE)
    end = file.seek(-_CHECKSUM_SIZE, os.SEEK_END)
    file.seek(0)
    checksum = 0
    while chunk := file.read(min(_READ_BYTES, end - file.tell())):
        checksum = zlib.crc32(chunk, checksum)
    file.seek(end)
    file.write(b"%08x" % checksum)


def members(file: BinaryIO, mapped: bool) -> dict[str, np.ndarray]:
    """Each one's bytes. Unless they are `mapped`, a later change of the file cannot touch them."""
    size = file.seek(0, os.SEEK_END)
    file.seek(max(0, size - len(_SEAL) - _CHECKSUM_SIZE))
    ending = file.read()
    if not ending.startswith(_SEAL):
        raise ValueError(f"it is not a topi-ext model, or it was cut short ({size} bytes)")
    contents = _mapped(file, size) if mapped else _read(file, size)
    recorded = ending.removeprefix(_SEAL).decode("latin-1")
    found = f"{machine_library().topi_checksum(contents.ctypes.data, size - _CHECKSUM_SIZE):08x}"
    if found != recorded:
        raise ValueError(f"it is damaged: its checksum is {found!r}, but it records {recorded!r}")
    with zipfile.ZipFile(file) as archive:
        return {info.filename: _stored(contents, info) for info in archive.infolist()}


def _read(file: BinaryIO, size: int) -> np.ndarray:
    contents = arrays.empty((size,), np.uint8)
    file.seek(0)
    file.readinto(contents.data)  # type: ignore[attr-defined]
    return contents


def _mapped(file: BinaryIO, size: int) -> np.ndarray:
    """As a copy on writing, since NumPy lends TVM only writable arrays. Nothing writes it."""
    try:
        return np.frombuffer(mmap.mmap(file.fileno(), size, access=mmap.ACCESS_COPY), np.uint8)
    except OSError as error:
        if error.errno == errno.ENOMEM:
            raise MemoryError(f"cannot map {size:,} bytes") from None
        raise


def _stored(contents: np.ndarray, info: zipfile.ZipInfo) -> np.ndarray:
    lengths = _LOCAL_HEADER.unpack_from(contents.data, info.header_offset)
    start = info.header_offset + _LOCAL_HEADER.size + sum(lengths)
    return contents[start : start + info.file_size]
