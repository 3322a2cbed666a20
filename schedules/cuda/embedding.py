"""Put compiled device code in a library. TVM is made to generate only its source.

TVM packs a library's imports as: size, the import tree as two vectors, then for each module its
kind and, unless that is "_lib", its bytes. A CUDA module's bytes are its format, its functions and
its code. Every length is a little-endian uint64.
"""

import contextlib
import io
import os
import threading
from collections.abc import Iterator, Mapping

_WORD = 8
_SOURCE_ONLY = "TVM_COMPILE_FORCE_FALLBACK"
_environment_lock = threading.Lock()


@contextlib.contextmanager
def source_only() -> Iterator[None]:
    """Where there is a GPU, TVM would compile for it at once, with fast-math and no PTX."""
    with _environment_lock:
        before = os.environ.get(_SOURCE_ONLY, "")
        os.putenv(_SOURCE_ONLY, "1")
        try:
            yield
        finally:
            if before:
                os.putenv(_SOURCE_ONLY, before)
            else:
                os.unsetenv(_SOURCE_ONLY)


def with_binaries(packed: bytes, binaries: Mapping[str, bytes]) -> bytes:
    """`packed`, with each CUDA module's source replaced by its entry in `binaries`."""
    stream = io.BytesIO(packed[_WORD:])

    def read(item_size: int = 1) -> bytes:
        return stream.read(int.from_bytes(stream.read(_WORD), "little") * item_size)

    modules = len(read(_WORD)) // _WORD - 1
    read(_WORD)
    parts = [stream.getvalue()[: stream.tell()]]
    for _ in range(modules):
        parts.append(_sized(kind := read()))
        if kind != b"_lib":
            parts.append(_sized(_compiled(read(), binaries) if kind == b"cuda" else read()))
    return _sized(b"".join(parts))


def _compiled(module: bytes, binaries: Mapping[str, bytes]) -> bytes:
    for source, binary in binaries.items():
        head, tail = _sized(b"cuda"), _sized(source.encode())
        if module.startswith(head) and module.endswith(tail):
            return _sized(b"fatbin") + module[len(head) : -len(tail)] + _sized(binary)
    raise RuntimeError("TVM packed a CUDA module in a form that this release does not know")


def _sized(data: bytes) -> bytes:
    return len(data).to_bytes(_WORD, "little") + data
