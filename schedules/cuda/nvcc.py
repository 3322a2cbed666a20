"""CUDA source to machine code."""

import functools
import os
import subprocess
import tempfile
from pathlib import Path

from tvm.target import Target

from schedules.cuda.intrinsics import HEADER
from schedules.host.cuda_toolkit import find_nvcc
from schedules.targets import FAST_MATH, gpus_of

# nvcc takes a second to start, and models share sources: all have the same probes.
_SOURCES_KEPT = 64


def fatbin(source: str, target: Target) -> bytes:
    """A cubin for each of the target's GPUs, with PTX that later ones compile as they load it."""
    return run_nvcc(source, target)[0]


def run_nvcc(source: str, target: Target) -> tuple[bytes, str]:
    """The fatbin, and nvcc's report of each kernel's registers, spills and shared memory."""
    return _run(find_nvcc(), source, gpus_of(target), FAST_MATH in target.keys)


@functools.lru_cache(_SOURCES_KEPT)
def _run(nvcc: str, source: str, gpus: tuple[str, ...], is_fast: bool) -> tuple[bytes, str]:
    flags = ["--fatbin", "--no-compress", "--resource-usage", "-w"]
    for real in gpus:
        virtual = real.replace("sm_", "compute_")
        flags += [f"-gencode=arch={virtual},code=[{real},{virtual}]"]
    flags += ["--use_fast_math"] * is_fast
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernels.cu").write_text(source, encoding="utf-8")
        Path(folder, "topi_ext.cuh").write_text(HEADER, encoding="utf-8")
        command = [nvcc, *flags, "--pre-include=topi_ext.cuh", "kernels.cu", "-o", "kernels.fatbin"]
        env = os.environ | {"TMPDIR": "."}  # nvcc would let a shell expand the folder's name
        result = subprocess.run(
            command, cwd=folder, env=env, capture_output=True, text=True, check=False
        )
        if result.returncode:
            raise RuntimeError(f"nvcc failed for {', '.join(gpus)}: {result.stderr.strip()}")
        return Path(folder, "kernels.fatbin").read_bytes(), result.stderr
