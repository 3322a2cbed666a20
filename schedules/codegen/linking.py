"""Many functions as one shared library, compiled on all cores."""

import itertools
import math
import platform
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import tvm
from tvm import tirx
from tvm.target import Target

from schedules.codegen.lowering import generate
from schedules.cuda import nvcc
from schedules.cuda.embedding import with_binaries
from schedules.host import cores
from schedules.host.native import building
from schedules.llvm.passes.workspaces import NEVER_THROWS
from schedules.targets import architecture_of, baseline_of, host_of

_FUNCTIONS_A_MODULE = 4  # starting LLVM costs about as much as a small kernel
# With "now", a symbol that the runtime lacks fails the load, and not the process in mid-call.
# An exception finds its handler in a kernel by the frames' header.
_LINKER_FLAGS = ("-shared", "-s", "--eh-frame-hdr", "-z", "noexecstack", "-z", "now")


@dataclass(frozen=True)
class Entry:
    """The way into a library: some LLVM IR, and the parts of the C runtime that use it."""

    llvm: str
    parts: Sequence[str]


@dataclass(frozen=True)
class ObjectFile:
    """Host code that is ready to be linked, into any number of libraries."""

    code: bytes
    devices: Sequence[tvm.runtime.Module]  # the device code that it launches

    @classmethod
    def of(
        cls, functions: Mapping[str, tirx.PrimFunc], target: Target, on_runtime: bool = False
    ) -> "ObjectFile":
        """`on_runtime`: whether it is for `link_with_runtime`."""
        marked = {name: f.with_attr(NEVER_THROWS, on_runtime) for name, f in functions.items()}
        module = generate(marked, target)
        return cls(_object_code(module), tuple(module.imports))

    @classmethod
    def of_llvm(cls, text: str, target: Target) -> "ObjectFile":
        """For the oldest CPU of the target's architecture, since it runs before any is checked."""
        baseline = baseline_of(target)
        options = "".join(f"\\{byte:02X}" for byte in str(baseline).encode())
        head = f'target triple = "{baseline.attrs["mtriple"]}"\n!llvm.module.flags = !{{!0}}\n'
        with tempfile.NamedTemporaryFile("w", suffix=".ll") as file:
            file.write(f'{head}!0 = !{{i32 2, !"tvm_target", !"{options}"}}\n{text}\n')
            file.flush()
            return cls(_object_code(tvm.runtime.load_module(file.name)), ())


def standing_pool(threads: int) -> Entry:
    """For a library whose kernels are called directly, and not through a context."""
    return Entry(f"@topi_standing_threads = hidden constant i64 {threads}", ())


def model_program(text: str) -> Entry:
    return Entry(text, building.MODEL)


def link_with_runtime(
    functions: Mapping[str, tirx.PrimFunc],
    target: Target,
    entry: Entry,
    on_progress: Callable[[int], None] = lambda _: None,
    ready: Sequence[ObjectFile] = (),
) -> bytes:
    """A shared library for a CPU that needs only the C library."""
    linker = _linker(target)
    batches = _batches(list(functions), target)

    def compile_batch(batch: Sequence[str]) -> ObjectFile:
        return ObjectFile.of({name: functions[name] for name in batch}, target, on_runtime=True)

    with ThreadPoolExecutor(cores.compiling_count()) as pool:
        files = [pool.submit(ObjectFile.of_llvm, entry.llvm, target)]
        files += [pool.submit(compile_batch, batch) for batch in batches]
        try:
            for file, done in zip(files[1:], itertools.accumulate(map(len, batches))):
                file.result()
                on_progress(done)
            codes = [compiled.code for compiled in (*ready, *(file.result() for file in files))]
        finally:
            pool.shutdown(cancel_futures=True)
    parts = [*building.MACHINE, *building.KERNELS, *entry.parts]
    runtime = building.link_inputs(architecture_of(target), parts)
    # Symbolic: two models in one process have kernels of the same names.
    return _run_linker(linker, codes, ["-Bsymbolic", *map(str, runtime)])


def link(
    module: tvm.runtime.Module,
    functions: Mapping[str, tirx.PrimFunc],
    target: Target,
    on_progress: Callable[[int], None] = lambda _: None,
    ready: Sequence[ObjectFile] = (),
) -> bytes:
    """A library for TVM's runtime, of `module`, `functions`, and the files that are `ready`.

    TVM lets go of the GIL, so threads will do.
    """
    linker = _linker(target)
    batches = _batches(list(functions), target)
    hosts = module._collect_dso_modules()  # Relax puts in empty C if it has no code of its own
    binaries: dict[str, bytes] = {}  # by CUDA source

    def compile_devices(devices: Sequence[tvm.runtime.Module]) -> None:
        for device in devices:
            source = str(device.inspect_source("cuda"))
            binaries[source] = nvcc.fatbin(source, target)

    def compile_batch(batch: Sequence[str]) -> ObjectFile:
        compiled = ObjectFile.of({name: functions[name] for name in batch}, target)
        compile_devices(compiled.devices)
        return compiled

    with ThreadPoolExecutor(cores.compiling_count()) as pool:
        compiling = pool.map(compile_batch, batches)
        compile_devices(module._collect_from_import_tree(lambda m: m.kind == "cuda"))
        compile_devices([device for compiled in ready for device in compiled.devices])
        codes = [_object_code(host) for host in hosts if host.kind == "llvm"]
        files = list(ready)
        for compiled, done in zip(compiling, itertools.accumulate(map(len, batches)), strict=True):
            files.append(compiled)
            on_progress(done)

    # Host code finds its device code among the imports of the library that it is in.
    library = hosts[0]
    for compiled in files:
        codes.append(compiled.code)
        for device in compiled.devices:
            library.import_module(device)
    if module.imports:
        codes.append(_packed_imports(module, binaries, target))
    return _run_linker(linker, codes)


def _packed_imports(
    module: tvm.runtime.Module, binaries: Mapping[str, bytes], target: Target
) -> bytes:
    """The object code that holds what `module` imports, with binaries in place of CUDA's source."""
    packed = tvm.get_global_func("runtime.ModulePackImportsToTensor")(module)
    blob = with_binaries(packed.numpy().tobytes(), binaries)
    as_module = tvm.get_global_func("codegen.codegen_blob")
    return _object_code(as_module(blob, False, str(host_of(target)), ""))


def _object_code(module: tvm.runtime.Module) -> bytes:
    with tempfile.NamedTemporaryFile(suffix=".o") as file:
        module.write_to_file(file.name)
        return Path(file.name).read_bytes()


def _batches(names: list[str], target: Target) -> list[list[str]]:
    """Dealt like cards, since slow kernels come in runs, and in pairs, so that no core idles."""
    count = math.ceil(len(names) / _FUNCTIONS_A_MODULE)
    if count > 1:
        count += count % 2
    if target.kind.name == "cuda":  # starting nvcc costs as much as several kernels
        count = min(count, cores.compiling_count())
    return [names[first::count] for first in range(count)]


def _linker(target: Target) -> str:
    architecture = architecture_of(target)
    names = [f"{architecture}-linux-gnu-ld", "ld.lld"]
    if architecture == platform.machine():
        names.insert(0, "ld")
    if path := next(filter(None, map(shutil.which, names)), None):
        return path
    raise RuntimeError(f"building for {architecture} needs a linker: install {' or '.join(names)}")


def _run_linker(linker: str, codes: Sequence[bytes], more: Sequence[str] = ()) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        objects = [Path(folder, f"{position}.o") for position in range(len(codes))]
        for path, code in zip(objects, codes, strict=True):
            path.write_bytes(code)
        library = Path(folder, "library.so")
        command = [linker, *_LINKER_FLAGS, "-o", str(library), *map(str, objects), *more]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        if result.returncode:
            raise RuntimeError(f"{linker} failed: {result.stderr.strip()}")
        return library.read_bytes()
