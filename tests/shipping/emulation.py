"""Python on another CPU, under qemu-user."""

import contextlib
import os
import platform
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from tvm import rpc

from schedules.host.native import building

ROOT = Path(__file__).parents[2]
AARCH64_ROOT = ROOT / ".aarch64"

needs_aarch64_linker = pytest.mark.skipif(
    not any(map(shutil.which, ("aarch64-linux-gnu-ld", "ld.lld"))),
    reason="needs a linker for aarch64",
)
needs_aarch64 = pytest.mark.skipif(
    not (shutil.which("qemu-aarch64") and AARCH64_ROOT.is_dir()),
    reason="needs qemu-user, and `make .aarch64`",
)
needs_x86 = pytest.mark.skipif(
    not (shutil.which("qemu-x86_64") and platform.machine() == "x86_64"),
    reason="needs qemu-user on x86-64",
)


def python_on_x86(cpu, *arguments):
    return _output(["qemu-x86_64", "-cpu", cpu, sys.executable, *arguments], [ROOT])


@contextlib.contextmanager
def rpc_server_on_x86(cpu):
    """A session with a server on that CPU."""
    with tempfile.TemporaryDirectory() as folder:
        with socket.create_server(("127.0.0.1", 0)) as listener:
            address, descriptor = listener.getsockname(), listener.fileno()
            program = ["-m", "tests.shipping.serve_once", str(descriptor), folder]
            server = subprocess.Popen(
                ["qemu-x86_64", "-cpu", cpu, sys.executable, *program],
                env=_environment([ROOT]),
                pass_fds=[descriptor],
            )
        try:
            yield rpc.connect(*address)
        finally:
            server.kill()
            server.wait()


def python_on_aarch64(cpu, *arguments):
    building.built("aarch64")  # that Python has no compiler
    """With TVM's own runtime for aarch64, and neither its compiler nor PyTorch."""
    python = ["-L", AARCH64_ROOT, AARCH64_ROOT / "usr/bin/python3", "-S"]
    return _output(
        ["qemu-aarch64", "-cpu", cpu, *python, *arguments], [ROOT, AARCH64_ROOT / "packages"]
    )


def _environment(path):
    # OpenBLAS would obey a core type that was chosen for the real CPU.
    kept = {name: value for name, value in os.environ.items() if name != "OPENBLAS_CORETYPE"}
    return kept | {"PYTHONPATH": os.pathsep.join(map(str, path)), "TVM_NUM_THREADS": "2"}


def _output(command, path):
    env = _environment(path)
    result = subprocess.run(command, capture_output=True, text=True, env=env, timeout=600)
    assert result.returncode == 0, result.stderr
    return result.stdout
