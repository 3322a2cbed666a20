"""This machine's nvcc, and what it says of itself."""

import functools
import os
import re
import shutil
import subprocess
from pathlib import Path


def find_nvcc() -> str:
    if path := _nvcc():
        return path
    raise RuntimeError(f"building for cuda needs nvcc, which is neither on PATH nor in {_bin()}")


def architectures() -> list[str]:
    """Those that it compiles for, such as "sm_90a"; none if there is no nvcc."""
    # `--list-gpu-code` leaves out those that end in "a".
    names = set(re.findall(r"'(sm_\d+a?)'", _answer(_nvcc(), "--help")))
    return sorted(names, key=lambda name: (len(name.removesuffix("a")), name))


def release() -> str | None:
    """Such as "13.0"."""
    found = re.search(r"release (\d+\.\d+)", _answer(_nvcc(), "--version"))
    return found[1] if found else None


def _bin() -> Path:
    return Path(os.environ.get("CUDA_PATH", "/usr/local/cuda"), "bin")


def _nvcc() -> str | None:
    return shutil.which("nvcc") or shutil.which("nvcc", path=_bin())


@functools.cache
def _answer(nvcc: str | None, option: str) -> str:
    if nvcc is None:
        return ""
    return subprocess.run([nvcc, option], capture_output=True, text=True, check=False).stdout
