"""Slow work, kept in folders that are named by a hash of all that went into them."""

import hashlib
import re
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

_DIGITS = 16  # of the hash, in a folder's name


def kept(cache: Path, label: str, key: Any, make: Callable[[Path], object]) -> Path:
    """The folder that `make` filled for `key`, now or earlier. A failure leaves none."""
    readable = re.sub(r"\W+", "_", label)
    entry = cache / f"{readable}-{digest(key)[:_DIGITS]}"
    if not entry.exists():
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".draft-", dir=cache) as scratch:
            draft = Path(scratch, "entry")
            draft.mkdir()
            make(draft)
            if not entry.exists():  # another run may have made it meanwhile
                draft.rename(entry)
    return entry


def digest(key: Any) -> str:
    """Of nested lists of text, flags, arrays and files. A file counts by its contents."""
    match key:
        case Path():
            with key.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
        case np.ndarray():
            data = f"{key.dtype}{key.shape}".encode() + key.tobytes()
        case list() | tuple():
            data = repr([digest(part) for part in key]).encode()
        case str() | bool():
            data = repr(key).encode()
        case _:
            raise TypeError(f"a {type(key).__name__} cannot be part of a key")
    return hashlib.sha256(data).hexdigest()
