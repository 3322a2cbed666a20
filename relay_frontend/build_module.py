"""From a Relax module and its weights to a model that runs and saves."""

import dataclasses
import logging
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import tvm
from tvm import relax, tirx
from tvm.target import Target

from relay_frontend.description import kernel_info, signature_of
from relay_frontend.ir_dump import IrDump
from relay_frontend.runtime.artifact import Artifact
from relay_frontend.runtime.library import prepared_weights
from relay_frontend.runtime.model import Model
from relay_frontend.transform import add_replay
from relay_frontend.transform.pipeline import GRAPH_PHASES, RELAX_PHASES
from relay_frontend.transform.read_relax import read_relax
from relay_frontend.transform.settings import Settings
from relay_frontend.transform.write_relax import Function, write_relax
from schedules import codegen
from schedules.backends import backend_of
from schedules.targets import TargetLike, host_of, machine_of, parse_target
from schedules.tuning.history import History, Logs

_log = logging.getLogger("topi_ext")


@dataclasses.dataclass(frozen=True)
class Preparation:
    library: bytes
    weights: list[tuple[str, np.ndarray]]  # what its `prepare` takes, by name
    faults: list[str]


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
    artifact, prepare = compile_unprepared(mod, params or {}, settings, dump_ir)
    prepared = prepared_weights(prepare.library, [w for _, w in prepare.weights], prepare.faults)
    return Model(dataclasses.replace(artifact, weights=prepared))


def compile_unprepared(
    mod: tvm.IRModule,
    params: Mapping[str, Any],
    settings: Settings,
    dump_ir: str | os.PathLike[str] | None = None,
    *,
    do_weights_change: bool = False,
) -> tuple[Artifact, Preparation]:
    """An artifact with no weights, and what makes them from `params` or their later values."""
    target, dump, graph = settings.target, IrDump(dump_ir), read_relax(mod, params)
    graph.do_weights_change = do_weights_change
    signature = signature_of(mod, graph)
    dump("import", mod)
    for phase, passes in GRAPH_PHASES.items():
        for graph_pass in passes:
            graph = graph_pass(graph, settings)
        dump(phase, graph)
    prepare, main = write_relax(graph, target)
    dump("calls", tvm.IRModule({"prepare": prepare.function, "main": main.function}))
    dump("kernels", tvm.IRModule(main.kernels))
    _log.info("%d kernel calls, of %d distinct kernels", len(main.calls), len(main.kernels))
    kernels = tuple(kernel_info(symbol, call) for symbol, call in main.calls)
    artifact = Artifact(b"", (), signature, machine_of(target), kernels, tuple(main.faults))
    probes = backend_of(target).probes(target)
    library = _library(main, target, probes, "compiling", dump, artifact.replays)
    preparer = _library(prepare, settings.preparing, {}, "packing weights", IrDump(None))
    weights = [(value.name, array) for value, array in graph.weights.items()]
    return dataclasses.replace(artifact, library=library), Preparation(
        preparer, weights, prepare.faults
    )


def _library(
    function: Function,
    target: Target,
    extras: Mapping[str, tirx.PrimFunc],
    activity: str,
    dump: IrDump,
    replays: bool = False,
) -> bytes:
    """The function as a Relax executable, linked with its kernels and the `extras`."""
    name = str(function.function.attrs["global_symbol"])
    mod = tvm.IRModule({name: function.function}, attrs={add_replay.WANTED: replays})
    with tvm.transform.PassContext(opt_level=3):
        for phase, passes in RELAX_PHASES.items():
            mod = tvm.transform.Sequential(passes)(mod)
            dump(phase, mod)
        executable = relax.build(mod, host_of(target), relax_pipeline=None)
    executable.mod.import_module(codegen.generate(extras, target))

    def report(done: int) -> None:
        _log.debug(activity, extra={"progress": (activity, done, len(function.kernels))})

    return codegen.link(executable.mod, function.kernels, target, report)
