"""From a Relax module and its weights to a model that runs and saves."""

import logging
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tvm
from tvm import relax
from tvm.target import Target

from relay_frontend.description import kernel_info, signature_of
from relay_frontend.runtime.artifact import Artifact, Machine
from relay_frontend.runtime.model import Model
from relay_frontend.transform.graph import Graph
from relay_frontend.transform.pipeline import GRAPH_PHASES, RELAX_PHASES
from relay_frontend.transform.read_relax import read_relax
from relay_frontend.transform.settings import Settings
from relay_frontend.transform.write_relax import Function, write_relax
from schedules import codegen, threads
from schedules.llvm.probes import probes
from schedules.targets import TargetLike, architecture_of, features_of, parse_target
from schedules.tuning.history import History, Logs

_log = logging.getLogger("topi_ext")


def build(
    mod: tvm.IRModule,
    target: TargetLike = "llvm",
    params: Mapping[str, Any] | None = None,
    *,
    tuning_records: Logs | None = None,
    dump_ir: str | os.PathLike[str] | None = None,
    winograd: bool = True,
) -> Model:
    """Compile `mod`, with the parameters that `params` names as constant weights.

    `tuning_records` is a log's path or several, and `()` means none. `None` means the log of an
    enclosing `autotvm.apply_history_best`, or else the shipped logs.
    """
    settings = Settings(parse_target(target), winograd, History.of(tuning_records))
    dump = _Dump(dump_ir)
    graph = read_relax(mod, params or {})
    signature = signature_of(mod, graph)
    dump("import", mod)
    for phase, passes in GRAPH_PHASES.items():
        for graph_pass in passes:
            graph = graph_pass(graph, settings)
        dump(phase, graph)
    prepare, main = write_relax(graph)
    dump("calls", tvm.IRModule({"prepare": prepare.function, "main": main.function}))
    dump("kernels", tvm.IRModule({name: plan.function for name, plan in main.kernels.items()}))
    _log.info("%d kernel calls, of %d distinct kernels", len(main.calls), len(main.kernels))
    target = settings.target
    machine = Machine(
        target.kind.name, architecture_of(target), str(target.attrs["mcpu"]), features_of(target)
    )
    return Model(
        Artifact(
            library=_library(main, target, "compiling", dump),
            weights=_prepared_weights(prepare, graph),
            signature=signature,
            machine=machine,
            kernels=tuple(kernel_info(symbol, call) for symbol, call in main.calls),
            faults=tuple(main.faults),
        )
    )


class _Dump:
    """Writes the IR after each phase into a folder, if there is one."""

    def __init__(self, folder: str | os.PathLike[str] | None) -> None:
        self._folder, self._count = folder, 0

    def __call__(self, phase: str, ir: Graph | tvm.IRModule) -> None:
        if self._folder is not None:
            Path(self._folder).mkdir(parents=True, exist_ok=True)
            Path(self._folder, f"{self._count}-{phase}.txt").write_text(str(ir), encoding="utf-8")
            self._count += 1


def _library(function: Function, target: Target, activity: str, dump: _Dump) -> bytes:
    """The function as a Relax executable, linked with its kernels."""
    mod = tvm.IRModule({str(function.function.attrs["global_symbol"]): function.function})
    with tvm.transform.PassContext(opt_level=3):
        for phase, passes in RELAX_PHASES.items():
            mod = tvm.transform.Sequential(passes)(mod)
            dump(phase, mod)
        executable = relax.build(mod, target, relax_pipeline=None)
    executable.mod.import_module(codegen.generate(probes(target), target))

    def report(done: int) -> None:
        _log.debug(activity, extra={"progress": (activity, done, len(function.kernels))})

    kernels = {name: plan.function for name, plan in function.kernels.items()}
    return codegen.link(executable.mod, kernels, target, report)


def _prepared_weights(prepare: Function, graph: Graph) -> tuple[np.ndarray, ...]:
    library = _library(prepare, parse_target("llvm"), "packing weights", _Dump(None))
    with tempfile.NamedTemporaryFile(suffix=".so") as file:
        Path(file.name).write_bytes(library)
        machine = relax.VirtualMachine(tvm.runtime.load_module(file.name), tvm.cpu(), "naive")
    weights = [tvm.runtime.tensor(array) for array in graph.weights.values()]
    return tuple(np.from_dlpack(t) for t in threads.run(lambda: machine["prepare"](weights)))
