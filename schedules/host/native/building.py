"""The runtime's object files for each architecture. Installing the package makes them.

It imports nothing of ours, since `setup.py` runs it before any dependency is there.
"""

import contextlib
import functools
import hashlib
import importlib.util
import platform
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

SOURCES = Path(__file__).absolute().parent
INCLUDE = SOURCES / "include"
ARCHITECTURES = ("x86_64", "aarch64")
# Linking against empty libraries of these names makes a model ask for them, and for no version.
NEEDED = ("libm.so.6", "libpthread.so.0", "libdl.so.2", "libc.so.6")
MACHINE = ("checksum", "cores", "cpu", "errors")  # Python uses these alone too, as `machine.so`
KERNELS = ("memory", "team")  # with those, all that a kernel needs
MODEL = ("checks", "context")
FLAGS = (
    *("-std=gnu11", "-D_GNU_SOURCE", "-O2", "-fPIC", "-fvisibility=hidden"),
    *("-Wall", "-Wextra", "-Wconversion", "-Wshadow"),
)
_OLDEST_GLIBC = "2.17"
_SELF_CONTAINED = ("-g0", "-fno-stack-protector", "-fno-sanitize=all", "-U_FORTIFY_SOURCE")


@functools.cache
def built(architecture: str) -> Path:
    """The files' folder. It is named after the sources, so a checkout has no stale ones."""
    folder = SOURCES / "built" / f"{architecture}-{_digest()}"
    if not folder.exists():
        folder.parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as temporary:
            draft = Path(temporary, "draft")
            draft.mkdir()
            _build(architecture, draft)
            with contextlib.suppress(OSError):  # another process was first
                draft.rename(folder)
    return folder


def link_inputs(architecture: str, parts: Sequence[str]) -> list[Path]:
    folder = built(architecture)
    return [*(folder / f"{part}.o" for part in parts), *(folder / name for name in NEEDED)]


def _digest() -> str:
    # Not all folders: another process's files come and go in `built`.
    patterns = "*.c", "*.h", "*.def", "include/*.h"
    sources = sorted(path for pattern in patterns for path in SOURCES.glob(pattern))
    texts = (path.read_bytes() for path in (*sources, Path(__file__)))
    return hashlib.sha256(b"".join(texts)).hexdigest()[:16]


def _compiler(architecture: str) -> list[str]:
    if importlib.util.find_spec("ziglang"):
        target = f"{architecture}-linux-gnu.{_OLDEST_GLIBC}"
        return [sys.executable, "-m", "ziglang", "cc", "-target", target]
    if architecture == platform.machine():  # a checkout that was never installed
        return ["cc"]
    raise RuntimeError(f"the runtime for {architecture} is not built: install the package with pip")


def _build(architecture: str, folder: Path) -> None:
    def run(*arguments: str | Path) -> None:
        command = [*_compiler(architecture), *map(str, arguments)]
        result = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
        if result.returncode:
            raise RuntimeError(f"the runtime for {architecture} did not build: {result.stderr}")

    own = ["-mno-outline-atomics"] * (architecture == "aarch64")  # those are in libgcc
    for part in (*MACHINE, *KERNELS, *MODEL):
        run(*FLAGS, *_SELF_CONTAINED, *own, "-c", SOURCES / f"{part}.c", "-o", f"{part}.o")
    (empty := folder / "empty.c").touch()
    for name in NEEDED:
        run("-shared", "-nostdlib", "-s", f"-Wl,-soname,{name}", empty, "-o", name)
    empty.unlink()
    run("-shared", "-nostdlib", "-s", *(f"{part}.o" for part in MACHINE), "-o", "machine.so")
