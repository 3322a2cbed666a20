"""From planned functions to a shared library, on all cores."""

import contextlib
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
import tvm_ffi
from tvm import tirx
from tvm.target import Target

from schedules import threads
from schedules.backends import BACKENDS
from schedules.cuda import nvcc
from schedules.cuda.embedding import source_only, with_binaries
from schedules.llvm.workspaces import catch_failed_allocations
from schedules.targets import architecture_of, host_of

TRUSTS_CALLER = "topi_ext.trusts_caller"  # a function's attribute: only generated code calls it
_FUNCTIONS_A_MODULE = 4  # starting LLVM costs about as much as a small kernel
# With "now", a symbol that the runtime lacks fails the load, and not the process in mid-call.
# An exception finds its handler in a kernel by the frames' header.
_LINKER_FLAGS = ("-shared", "-s", "--eh-frame-hdr", "-z", "noexecstack", "-z", "now")


def generate(functions: Mapping[str, tirx.PrimFunc], target: Target) -> tvm.runtime.Module:
    """One module that exports each function under its name."""
    named = {name: f.with_attr("global_symbol", name) for name, f in functions.items()}
    devices = source_only() if target.kind.name == "cuda" else contextlib.nullcontext()
    # A context of our own, so that the caller's cannot switch passes off.
    with tvm.transform.PassContext(opt_level=3), devices:
        return tirx.build(tvm.IRModule(named), target, f"topi_ext.{target.kind.name}")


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


@tirx.transform.prim_func_pass(opt_level=0)
def _trust_caller(func: tirx.PrimFunc, *_: object) -> tirx.PrimFunc:
    """TVM's checks of each argument take a third of a small kernel's time to compile."""

    def unless_tvms(check: tirx.AssertStmt) -> tirx.Stmt:
        return check if len(check.message_parts) == 1 else tirx.Evaluate(0)

    if not func.attrs.get(TRUSTS_CALLER, False):
        return func
    return func.with_body(tvm_ffi.structural_map(func.body, (tirx.AssertStmt, unless_tvms)))


def _finish_host() -> tvm.transform.Pass:
    _, finish, _ = tirx.get_tir_pipeline("default")
    return tvm.transform.Sequential([finish(), catch_failed_allocations])


def _register_pipeline(kind: str) -> None:
    def pipeline() -> tuple[Any, ...]:
        packaging = [
            tirx.transform.SplitHostDevice(),
            tirx.transform.MakePackedAPI(),
            _trust_caller,
        ]
        passes = [*BACKENDS[kind].lowering_passes(), *packaging]
        # TVM would also simplify device code, which turns the test for NaN, x != x, into false.
        return tvm.transform.Sequential(passes), _finish_host, tirx.transform.LowerIntrin

    tirx.register_tir_pipeline(f"topi_ext.{kind}", pipeline)


_register_pipeline("llvm")
_register_pipeline("cuda")
