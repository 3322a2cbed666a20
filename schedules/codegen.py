"""From planned functions to a shared library, on all cores."""

import itertools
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

from schedules import threads
from schedules.backends import backend_of
from schedules.targets import architecture_of

_FUNCTIONS_A_MODULE = 4  # starting LLVM costs about as much as a small kernel


def generate(functions: Mapping[str, tirx.PrimFunc], target: Target) -> tvm.runtime.Module:
    """One module that exports each function under its name."""
    named = {name: f.with_attr("global_symbol", name) for name, f in functions.items()}
    # A context of our own, so that the caller's cannot switch passes off.
    with tvm.transform.PassContext(opt_level=3):
        return tirx.build(tvm.IRModule(named), target, f"topi_ext.{target.kind.name}")


def link(
    module: tvm.runtime.Module,
    functions: Mapping[str, tirx.PrimFunc],
    target: Target,
    on_progress: Callable[[int], None] = lambda _: None,
) -> bytes:
    """A shared library of `module` and `functions`. TVM lets go of the GIL, so threads will do."""
    linker, names = _linker(target), iter(functions)
    batches = list(iter(lambda: list(itertools.islice(names, _FUNCTIONS_A_MODULE)), []))

    def run_linker(output: str, objects: Sequence[str], **_: Any) -> None:
        command = [linker, "-shared", "-s", "-z", "noexecstack", "-o", output, *objects]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        if result.returncode:
            raise RuntimeError(f"{linker} failed: {result.stderr.strip()}")

    with (
        tempfile.TemporaryDirectory() as folder,
        ThreadPoolExecutor(threads.default_count()) as pool,
    ):

        def compile_batch(batch: Sequence[str]) -> str:
            path = str(Path(folder, f"{batch[0]}.o"))
            generate({name: functions[name] for name in batch}, target).write_to_file(path)
            return path

        objects, path = [], Path(folder, "library.so")
        counts = itertools.accumulate(map(len, batches))
        for compiled, done in zip(pool.map(compile_batch, batches), counts, strict=True):
            objects.append(compiled)
            on_progress(done)
        module.export_library(str(path), fcompile=run_linker, addons=objects, workspace_dir=folder)
        return path.read_bytes()


def _linker(target: Target) -> str:
    architecture = architecture_of(target)
    names = [f"{architecture}-linux-gnu-ld", "ld.lld"]
    if architecture == platform.machine():
        names.insert(0, "ld")
    if path := next(filter(None, map(shutil.which, names)), None):
        return path
    raise RuntimeError(f"building for {architecture} needs a linker: install {' or '.join(names)}")


def _register_pipeline(kind: str) -> None:
    def pipeline() -> tuple[Any, ...]:
        _, *finishing = tirx.get_tir_pipeline("default")
        packaging = [tirx.transform.SplitHostDevice(), tirx.transform.MakePackedAPI()]
        passes = [*backend_of(Target(kind)).lowering_passes(), *packaging]
        return tvm.transform.Sequential(passes), *finishing

    tirx.register_tir_pipeline(f"topi_ext.{kind}", pipeline)


_register_pipeline("llvm")
