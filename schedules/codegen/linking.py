"""Many functions as one shared library, compiled on all cores."""

import itertools
import math
import platform
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import tvm
from tvm import tirx
from tvm.target import Target

from schedules.codegen.lowering import generate
from schedules.cuda import nvcc
from schedules.cuda.embedding import with_binaries
from schedules.host import threads
from schedules.targets import architecture_of, host_of

_FUNCTIONS_A_MODULE = 4  # starting LLVM costs about as much as a small kernel
# With "now", a symbol that the runtime lacks fails the load, and not the process in mid-call.
# An exception finds its handler in a kernel by the frames' header.
_LINKER_FLAGS = ("-shared", "-s", "--eh-frame-hdr", "-z", "noexecstack", "-z", "now")


def link(
    module: tvm.runtime.Module,
    functions: Mapping[str, tirx.PrimFunc],
    target: Target,
    on_progress: Callable[[int], None] = lambda _: None,
) -> bytes:
    """A shared library of `module`, which must hold some host code, and `functions`.

    TVM lets go of the GIL, so threads will do.
    """
    linker, batches = _linker(target), _batches(list(functions))

    def run_linker(output: str, objects: Sequence[str], **_: Any) -> None:
        command = [linker, *_LINKER_FLAGS, "-o", output, *objects]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        if result.returncode:
            raise RuntimeError(f"{linker} failed: {result.stderr.strip()}")

    with (
        tempfile.TemporaryDirectory() as folder,
        ThreadPoolExecutor(threads.default_count()) as pool,
    ):
        binaries: dict[str, bytes] = {}  # by CUDA source

        def compile_devices(generated: tvm.runtime.Module) -> None:
            for device in generated._collect_from_import_tree(lambda m: m.kind == "cuda"):
                source = str(device.inspect_source("cuda"))
                binaries[source] = nvcc.fatbin(source, target)

        def compile_batch(batch: Sequence[str]) -> tuple[str, Sequence[tvm.runtime.Module]]:
            path = str(Path(folder, f"{batch[0]}.o"))
            generated = generate({name: functions[name] for name in batch}, target)
            generated.write_to_file(path)
            compile_devices(generated)
            return path, generated.imports

        def pack_imports(root: tvm.runtime.Module, *_: Any) -> str:
            packed = (
                tvm.get_global_func("runtime.ModulePackImportsToTensor")(root).numpy().tobytes()
            )
            blob, path = with_binaries(packed, binaries), str(Path(folder, "imports.o"))
            as_object = tvm.get_global_func("codegen.codegen_blob")
            as_object(blob, False, str(host_of(target)), "").write_to_file(path)
            return path

        compile_devices(module)
        objects, path = [], Path(folder, "library.so")
        # Host code finds its device code among the imports of the library that it is in.
        host = module._collect_dso_modules()[0]
        counts = itertools.accumulate(map(len, batches))
        for (compiled, devices), done in zip(pool.map(compile_batch, batches), counts, strict=True):
            objects.append(compiled)
            for device in devices:
                host.import_module(device)
            on_progress(done)
        module.export_library(
            str(path),
            fcompile=run_linker,
            fpack_imports=pack_imports,
            addons=objects,
            workspace_dir=folder,
        )
        return path.read_bytes()


def _batches(names: list[str]) -> list[list[str]]:
    """Dealt like cards, since slow kernels come in runs, and in pairs, so that no core idles."""
    count = math.ceil(len(names) / _FUNCTIONS_A_MODULE)
    count += count % 2 if count > 1 else 0
    return [names[first::count] for first in range(count)]


def _linker(target: Target) -> str:
    architecture = architecture_of(target)
    names = [f"{architecture}-linux-gnu-ld", "ld.lld"]
    if architecture == platform.machine():
        names.insert(0, "ld")
    if path := next(filter(None, map(shutil.which, names)), None):
        return path
    raise RuntimeError(f"building for {architecture} needs a linker: install {' or '.join(names)}")
