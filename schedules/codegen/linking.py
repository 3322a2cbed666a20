"""Many functions as one shared library, compiled on all cores."""

import functools
import itertools
import math
import platform
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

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
    run_linker = functools.partial(_run_linker, _linker(target))
    batches = _batches(list(functions))
    with (
        tempfile.TemporaryDirectory() as folder,
        ThreadPoolExecutor(threads.default_count()) as pool,
    ):
        files = _ObjectFiles(Path(folder), target)
        files.compile_devices(module)
        # Host code finds its device code among the imports of the library that it is in.
        host = module._collect_dso_modules()[0]
        compiled = pool.map(files.compile, [{n: functions[n] for n in batch} for batch in batches])
        counts = itertools.accumulate(map(len, batches))
        objects = []
        for (path, devices), done in zip(compiled, counts, strict=True):
            objects.append(path)
            for device in devices:
                host.import_module(device)
            on_progress(done)
        library = Path(folder, "library.so")
        module.export_library(
            str(library),
            fcompile=run_linker,
            fpack_imports=files.pack_imports,
            addons=objects,
            workspace_dir=folder,
        )
        return library.read_bytes()


class _ObjectFiles:
    """Writes one library's object files into a folder, from any number of threads."""

    def __init__(self, folder: Path, target: Target) -> None:
        self._folder = folder
        self._target = target
        self._binaries: dict[str, bytes] = {}  # by CUDA source

    def compile(
        self, functions: Mapping[str, tirx.PrimFunc]
    ) -> tuple[str, Sequence[tvm.runtime.Module]]:
        """The path of the host's code, and the modules of the device's."""
        path = str(self._folder / f"{next(iter(functions))}.o")
        generated = generate(functions, self._target)
        generated.write_to_file(path)
        self.compile_devices(generated)
        return path, generated.imports

    def compile_devices(self, module: tvm.runtime.Module) -> None:
        for device in module._collect_from_import_tree(lambda m: m.kind == "cuda"):
            source = str(device.inspect_source("cuda"))
            self._binaries[source] = nvcc.fatbin(source, self._target)

    def pack_imports(self, root: tvm.runtime.Module, *_: object) -> str:
        """The path of what `root` imports, with our binaries in place of CUDA's source."""
        packed = tvm.get_global_func("runtime.ModulePackImportsToTensor")(root)
        blob = with_binaries(packed.numpy().tobytes(), self._binaries)
        path = str(self._folder / "imports.o")
        as_object = tvm.get_global_func("codegen.codegen_blob")
        as_object(blob, False, str(host_of(self._target)), "").write_to_file(path)
        return path


def _batches(names: list[str]) -> list[list[str]]:
    """Dealt like cards, since slow kernels come in runs, and in pairs, so that no core idles."""
    count = math.ceil(len(names) / _FUNCTIONS_A_MODULE)
    if count > 1:
        count += count % 2
    return [names[first::count] for first in range(count)]


def _linker(target: Target) -> str:
    architecture = architecture_of(target)
    names = [f"{architecture}-linux-gnu-ld", "ld.lld"]
    if architecture == platform.machine():
        names.insert(0, "ld")
    if path := next(filter(None, map(shutil.which, names)), None):
        return path
    raise RuntimeError(f"building for {architecture} needs a linker: install {' or '.join(names)}")


def _run_linker(linker: str, output: str, objects: Sequence[str], **_: object) -> None:
    command = [linker, *_LINKER_FLAGS, "-o", output, *objects]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode:
        raise RuntimeError(f"{linker} failed: {result.stderr.strip()}")
