"""A machine with a GPU, real or emulated, that runs `jobs.py` in a process of its own."""

import contextlib
import functools
import os
import pickle
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

EMULATOR = Path(__file__).with_name("emulator")
KERNEL_FLAGS = ["-std=c++20", "-w", "-fPIC", "-fno-strict-aliasing", "-fno-exceptions"]
SANITIZERS = [
    "-fsanitize=address,alignment,bounds",
    "-fno-sanitize-recover=all",
    "--param=asan-instrumentation-with-call-threshold=0",  # the same checks, compiled sooner
]
_NVCC_ON_ITSELF = """case "$1" in
  --help) echo "'sm_75','sm_80','sm_86','sm_89','sm_90','sm_90a','sm_100'"; exit;;
  --version) echo "release 13.1, V13.1.0"; exit;;
esac"""


class CrashError(Exception):
    """The process died. The message is what it printed, such as a sanitizer's report."""


class Machine:
    target = "cuda"
    is_emulated = False

    def __init__(self, folder):
        self.environment, self._folder, self._process = dict(os.environ), folder, None

    def compiling(self):
        """Within this, code is built for this machine."""
        return contextlib.nullcontext()

    def run(self, job, *args):
        errors = self._folder / "stderr"
        if self._process is None:
            self._process = subprocess.Popen(
                [sys.executable, "-m", "tests.schedules.cuda.jobs"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors.open("w"),
                cwd=Path(__file__).parents[3],
                env=self.environment,
            )
        pickle.dump((job, args), self._process.stdin)
        self._process.stdin.flush()
        try:
            result = pickle.load(self._process.stdout)
        except EOFError:
            self.close()
            raise CrashError(errors.read_text()) from None
        if isinstance(result, Exception):
            raise result
        return result

    def close(self):
        if self._process is not None:
            self._process.communicate()
            self._process = None


class Emulator(Machine):
    """The generated source, on the CPU, behind a stand-in for the driver."""

    target = "cuda -arch=sm_90"
    is_emulated = True

    def __init__(self, folder, is_sanitized=True):
        super().__init__(folder)
        driver, nvcc = folder / "libcuda.so.1", folder / "nvcc"
        driver.write_bytes(_driver())
        (folder / "libcudart.so.13").symlink_to(driver)
        flags = [*KERNEL_FLAGS, *(["-O1", *SANITIZERS] if is_sanitized else ["-O2"])]
        header = ["-x", "c++-header", EMULATOR / "device.h", "-o", folder / "device.h.gch"]
        subprocess.run(["g++", *flags, *header], check=True)
        command = shlex.join(map(str, [sys.executable, "-S", EMULATOR / "nvcc.py", folder, *flags]))
        nvcc.write_text(f'#!/bin/sh\n{_NVCC_ON_ITSELF}\nexec {command} -- "$@"\n')
        nvcc.chmod(0o755)
        sanitizers = map(_library_path, ("libasan.so", "libubsan.so") if is_sanitized else ())
        self.environment |= {
            "PATH": f"{folder}{os.pathsep}{os.environ['PATH']}",
            "LD_LIBRARY_PATH": str(folder),
            "LD_PRELOAD": " ".join([*sanitizers, str(driver)]),
            "ASAN_OPTIONS": "detect_leaks=0:redzone=256",
        }

    def compiling(self):
        return mock.patch.dict(os.environ, PATH=self.environment["PATH"])


def _library_path(name):
    return subprocess.check_output(["g++", f"-print-file-name={name}"], text=True).strip()


@functools.cache
def _driver():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "versions").write_text("libcudart.so.13 { global: *; };")
        command = ["g++", "-std=c++20", "-O1", "-shared", "-fPIC", EMULATOR / "driver.cc"]
        command += ["-fno-strict-aliasing", "-o", "driver", "-Wl,-Bsymbolic-functions"]
        command += ["-Wl,-soname,libcuda.so.1,--version-script,versions"]
        subprocess.run(command, cwd=folder, check=True)
        return Path(folder, "driver").read_bytes()
