"""Lists of arrays that wait on the disk, so that memory does not grow with their number."""

import pickle
import tempfile
import weakref
import zlib
from collections.abc import Iterator, Sequence

import numpy as np

_LEAST_COMPRESSED = 16 << 20  # bytes: a detector's masks are far larger, and mostly zeros


class Spool:
    """Its file has no name, so it is gone however the process ends."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._entries: list[tuple[int, int, bool]] = []  # offset, length, and whether compressed

    def append(self, arrays: Sequence[np.ndarray]) -> None:
        data = pickle.dumps(list(arrays))
        is_sparse = 2 * sum(map(np.count_nonzero, arrays)) < sum(array.size for array in arrays)
        if is_compressed := is_sparse and len(data) >= _LEAST_COMPRESSED:
            data = zlib.compress(data, level=1)
        self._entries.append((self._file.seek(0, 2), len(data), is_compressed))
        self._file.write(data)

    def __len__(self) -> int:
        return len(self._entries)

    def __getitem__(self, place: int) -> list[np.ndarray]:
        offset, length, is_compressed = self._entries[place]
        self._file.seek(offset)
        data = self._file.read(length)
        return list(pickle.loads(zlib.decompress(data) if is_compressed else data))

    def __iter__(self) -> Iterator[list[np.ndarray]]:
        return map(self.__getitem__, range(len(self)))
