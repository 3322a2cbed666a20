"""The tests' C program, and the models that it runs. Each is built once in a process."""

import atexit
import dataclasses
import functools
import importlib.util
import io
import math
import os
import shutil
import struct
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

import relay_frontend as relay
from relay_frontend.runtime import model_file
from relay_frontend.runtime.model import runner_of
from schedules.codegen import linking
from schedules.host.native import building

HERE = Path(__file__).parent
WARNINGS = ("-Wall", "-Wextra", "-Wconversion", "-Wshadow", "-Werror")
SANITIZERS = {
    "plain": (),
    "address": ("-fsanitize=address,undefined", "-fno-sanitize-recover=all"),
    "thread": ("-fsanitize=thread",),
}
_OPTIONS = {
    "ASAN_OPTIONS": "allocator_may_return_null=1",
    "TSAN_OPTIONS": "allocator_may_return_null=1 halt_on_error=1 atexit_sleep_ms=0",
}

needs_zig = pytest.mark.skipif(not importlib.util.find_spec("ziglang"), reason="needs ziglang")


class Static(nn.Module):
    """Parallel kernels, with scratch memory. Some outputs are made by no kernel of their own."""

    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(8, 16, 3, padding=1)

    def forward(self, image, half, mask):
        features = self.conv(image).relu()
        return features, image, features, image > 0, torch.where(mask, half * 2, half), image * 3

    @staticmethod
    def inputs():
        return torch.randn(1, 8, 32, 32), torch.randn(70).half(), torch.randn(70) > 0

    shapes = None


class Symbolic(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(8, 8)

    def forward(self, x, y):
        return self.linear(x) + y, x.flip(0), y[y > 0] * 2, y

    @staticmethod
    def inputs(rows=5):
        return torch.randn(rows, 8), torch.randn(rows, 8)

    shapes = [{0: Dim("rows", max=5000)}] * 2


class Fussy(nn.Module):
    """Each input can be wrong in a way that only a condition or a kernel finds."""

    def forward(self, line, picks, values, side):
        power = side.expand([side.shape[0]] * 4) + 1
        late = values[values > 2.5] + values[values > 0]
        return F.max_pool1d(line, 5, 1), values[picks], late, power

    @staticmethod
    def inputs():
        values = torch.tensor([3.0, -1, 4, 5])
        return torch.randn(1, 1, 9), torch.tensor([0, 3, 1]), values, torch.randn(3)

    shapes = ({2: Dim.DYNAMIC}, None, None, {0: Dim.DYNAMIC})


class Placed(NamedTuple):
    """An input at `offset` bytes from an aligned address."""

    tensor: torch.Tensor
    offset: int


class Unbacked(NamedTuple):
    """A float32 input with a shape and no data."""

    shape: tuple[int, ...]


class LastOutput(NamedTuple):
    position: int


class Refusal(NamedTuple):
    status: int
    message: str


@functools.cache
def folder():
    path = tempfile.mkdtemp(prefix="topi-ext-tests-")
    atexit.register(shutil.rmtree, path)
    return Path(path)


def output_of(*command, given=b"", **options):
    env = os.environ | _OPTIONS
    result = subprocess.run(
        command, input=given, capture_output=True, env=env, timeout=300, **options
    )
    assert result.returncode == 0, result.stderr.decode(errors="replace")
    return result.stdout


@functools.cache
def driver(build="plain"):
    """The command that starts it. `build` names a sanitizer, or is "aarch64"."""
    path = folder() / f"driver-{build}"
    compiler = ["cc", *SANITIZERS.get(build, ()), "-g"]
    if build == "aarch64":
        compiler = [sys.executable, "-m", "ziglang", "cc", "-target", "aarch64-linux-gnu.2.33"]
        compiler += ["-rtlib=none", "-fno-sanitize=all"]  # or it would first build their libraries
    flags = ["-std=c99", "-D_GNU_SOURCE", "-O1", *WARNINGS, f"-I{building.INCLUDE}", "-pthread"]
    output_of(*compiler, *flags, HERE / "driver.c", HERE / "scenarios.c", "-o", path, "-ldl", "-lm")
    # Older sanitizers crash where a newer kernel scatters the address space more widely.
    is_fixed = SANITIZERS.get(build) and subprocess.call(["setarch", "-R", "true"]) == 0
    return ("setarch", "-R", path) if is_fixed else (path,)


@functools.cache
def _sanitized_runtime(build):
    (objects := folder() / build).mkdir()
    flags = [*building.FLAGS, *SANITIZERS[build], "-O1", "-g", "-Werror"]
    output_of("cc", *flags, "-c", *building.SOURCES.glob("*.c"), cwd=objects)
    return objects


class Subject:
    """A compiled module, which can be linked again with a sanitizer's build of the runtime."""

    def __init__(self, kind):
        torch.manual_seed(0)
        self.module = kind().requires_grad_(False)
        with mock.patch.object(linking, "_run_linker", wraps=linking._run_linker) as linker:
            self.model = relay.compile(self.module, kind.inputs(), dynamic_shapes=kind.shapes)
        links = (call.args for call in linker.call_args_list)
        library = runner_of(self.model).artifact.library  # another prepares the weights
        self._link = next(link for link in links if linking._run_linker(*link) == library)

    def path(self, build="plain"):
        path = folder() / f"{type(self.module).__name__}-{build}"
        if not path.exists():
            artifact = runner_of(self.model).artifact
            if build != "plain":
                linker, codes, rest = self._link
                objects = _sanitized_runtime(build)
                rest = [objects / Path(name).name if name.endswith(".o") else name for name in rest]
                library = linking._run_linker(linker, codes, rest)
                assert f"__{build[0]}san_init".encode() in library
                artifact = dataclasses.replace(artifact, library=library)
            model_file.write(artifact, path)
        return path

    def request(self):
        return request(self.module.inputs(), len(self.model.outputs))

    def answers(self, calls, build="plain", threads=2):
        return answers(driver(build), self.path(build), calls, len(self.model.outputs), threads)


subject = functools.cache(Subject)


def _numbers(*numbers):
    return struct.pack(f"{len(numbers)}q", *numbers)


def _encoded(given):
    if isinstance(given, LastOutput):
        return _numbers(-2 - given.position)
    if isinstance(given, Unbacked):
        return _numbers(-1) + b"float32".ljust(16, b"\0") + _numbers(len(given.shape), *given.shape)
    tensor, offset = given if isinstance(given, Placed) else (given, 0)
    array = tensor.numpy()
    dtype = array.dtype.name.encode().ljust(16, b"\0")
    return _numbers(offset) + dtype + _numbers(array.ndim, *array.shape) + array.tobytes()


def request(inputs, output_count):
    return _numbers(len(inputs), output_count) + b"".join(map(_encoded, inputs))


def answers(command, path, calls, output_count, threads=2):
    """For each call on one context, its outputs or a `Refusal`."""
    given = b"".join(request(inputs, output_count) for inputs in calls)
    stream = io.BytesIO(output_of(*command, "calls", path, str(threads), given=given))

    def number():
        return struct.unpack("q", stream.read(8))[0]

    def text():
        return stream.read(number()).decode()

    def tensor():
        dtype = np.dtype(text())
        shape = [number() for _ in range(number())]
        data = stream.read(math.prod(shape) * dtype.itemsize)
        return torch.from_numpy(np.frombuffer(data, dtype).reshape(shape).copy())

    def answer():
        if status := number():
            return Refusal(status, text())
        return tuple(tensor() for _ in range(output_count))

    return [answer() for _ in calls]


def opened(command, *paths):
    """For each file, its description or why it was refused."""
    return output_of(*command, "open", *paths).decode().splitlines()
