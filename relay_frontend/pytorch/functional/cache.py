"""Compiled kernels on disk. Each entry is a saved model: written atomically, checked on loading."""

import functools
import hashlib
import logging
import os
import platform
import stat
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import platformdirs
import torch

from relay_frontend.runtime import model_file
from relay_frontend.runtime.artifact import Artifact
from relay_frontend.runtime.model import Model, runner_of
from schedules.host.native.building import built

_log = logging.getLogger("topi_ext")
_PACKAGES = ("topi_ext", "schedules", "relay_frontend")


def model(
    name: str, details: str, device: torch.device, threads: int, build: Callable[[], Artifact]
) -> Model:
    """The entry for a kernel. One that is missing or damaged is built, and stored if it can be."""
    machine = [platform.machine(), torch.backends.cpu.get_cpu_capability()]
    machine += [torch.cuda.get_device_name(device)] if device.type == "cuda" else []
    # With the user in it, those who share a folder do not keep replacing each other's entries.
    identity = [details, machine, _compiler_digest(), os.geteuid()]
    digest = hashlib.sha256(repr(identity).encode()).hexdigest()
    path = _folder() / f"{name}-{digest[:32]}.tvm"
    # A file's name proves nothing, so the code itself ends in its key, which the loader ignores.
    build_id = f"topi-ext kernel {digest}".encode()
    try:
        stored = model_file.read(path, _open_own)
        if stored.library.endswith(build_id):
            found = Model(stored, threads, device)
            runner_of(found).load_code()
            return found
        _log.info("compiling %s: %s holds another kernel", name, path)
    except (OSError, ValueError) as reason:
        _log.info("compiling %s: %s", name, reason)
    artifact = build()
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        model_file.write(replace(artifact, library=artifact.library + build_id), path, private=True)
    except (OSError, ValueError) as reason:
        _log.warning("%s will be compiled again by the next process: %s", name, reason)
    return Model(artifact, threads, device)


def _open_own(path: str, flags: int) -> int:
    """An entry is native code, so no one else may have written it. The open file is what counts."""
    descriptor = os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK)  # a pipe would wait
    status = os.fstat(descriptor)
    is_own = stat.S_ISREG(status.st_mode) and status.st_uid == os.geteuid()
    if not is_own or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        os.close(descriptor)
        raise ValueError("another user may have written it")
    return descriptor


def _folder() -> Path:
    return Path(os.environ.get("TOPI_EXT_CACHE_DIR") or platformdirs.user_cache_dir("topi-ext"))


@functools.cache
def _compiler_digest() -> str:
    """Of our source, so that no kernel outlives the code that made it."""
    root = Path(__file__).parents[3]
    digest = hashlib.sha256()
    for path in sorted(path for package in _PACKAGES for path in (root / package).rglob("*.py")):
        digest.update(path.read_bytes())
    digest.update(built(platform.machine()).name.encode())  # that of the C runtime's
    return digest.hexdigest()
