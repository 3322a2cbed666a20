"""From a Relax module and its weights to a model that runs and saves."""

import dataclasses
import logging
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import tvm

from relay_frontend.emit.description import kernel_info, signature_of
from relay_frontend.emit.ir_dump import IrDump
from relay_frontend.emit.library import library_of
from relay_frontend.emit.write_relax import write_relax
from relay_frontend.graph.read_relax import read_relax
from relay_frontend.runtime.artifact import Artifact
from relay_frontend.runtime.execution.library import prepared_weights
from relay_frontend.runtime.model import Model
from relay_frontend.transform.pipeline import GRAPH_PHASES
from schedules.backends import backend_of
from schedules.planning.options import BuildOptions
from schedules.records.history import Logs
from schedules.targets import TargetLike, machine_of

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
    options = BuildOptions.of(target, tuning_records, winograd=winograd, dump_ir=dump_ir)
    return build_with(options, mod, params or {})


def build_with(options: BuildOptions, mod: tvm.IRModule, params: Mapping[str, Any]) -> Model:
    artifact, prepare = compile_unprepared(mod, params, options)
    prepared = prepared_weights(prepare.library, [w for _, w in prepare.weights], prepare.faults)
    return Model(dataclasses.replace(artifact, weights=prepared))


def compile_unprepared(
    mod: tvm.IRModule,
    params: Mapping[str, Any],
    options: BuildOptions,
    *,
    do_weights_change: bool = False,
) -> tuple[Artifact, Preparation]:
    """An artifact with no weights, and what makes them from `params` or their later values."""
    target, dump, graph = options.target, IrDump(options.dump_ir), read_relax(mod, params)
    graph.do_weights_change = do_weights_change
    signature = signature_of(mod, graph)
    dump("import", mod)
    for phase, passes in GRAPH_PHASES.items():
        for graph_pass in passes:
            graph = graph_pass(graph, options)
        dump(phase, graph)
    prepare, main = write_relax(graph, target)
    dump("calls", tvm.IRModule({"prepare": prepare.function, "main": main.function}))
    dump("kernels", tvm.IRModule(main.kernels))
    _log.info("%d kernel calls, of %d distinct kernels", len(main.calls), len(main.kernels))
    kernels = tuple(kernel_info(symbol, call) for symbol, call in main.calls)
    artifact = Artifact(b"", (), signature, machine_of(target), kernels, tuple(main.faults))
    probes = backend_of(target).probes(target)
    library = library_of(main, target, probes, "compiling", dump, artifact.replays)
    preparer = library_of(prepare, options.preparing, {}, "packing weights", IrDump(None))
    weights = [(value.name, array) for value, array in graph.weights.items()]
    return dataclasses.replace(artifact, library=library), Preparation(
        preparer, weights, prepare.faults
    )
