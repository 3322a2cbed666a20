"""From a Relax module and its weights to a model that runs and saves.

Every frontend goes this way, as far as it needs: `lower`, `build_unprepared`, `build_artifact`.
"""

import logging
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import tvm
from tvm.target import Target

from relay_frontend.emit.ir_dump import IrDump
from relay_frontend.emit.kernel_costs import kernel_info
from relay_frontend.emit.library import library_of, probes_for
from relay_frontend.emit.write_relax import Function, write_relax
from relay_frontend.emit.write_signature import signature_of
from relay_frontend.graph.ir import Value
from relay_frontend.graph.read_relax import read_relax
from relay_frontend.runtime.artifact import Artifact, Preparation
from relay_frontend.runtime.execution.library import prepared_weights
from relay_frontend.runtime.model import Model
from relay_frontend.runtime.signature import Signature
from relay_frontend.transform.pipeline import run_phases
from schedules.planning.options import BuildOptions
from schedules.records.history import Logs
from schedules.targets import TargetLike, machine_of

_log = logging.getLogger("topi_ext")

Params = Mapping[str, Any]  # weights by name, as arrays of any library


@dataclass(frozen=True)
class Lowered:
    """A model as calls of scheduled kernels: all but its machine code."""

    signature: Signature
    weights: Mapping[Value, np.ndarray]  # what `prepare` takes
    prepare: Function
    main: Function


def build(
    mod: tvm.IRModule,
    target: TargetLike = "llvm",
    params: Params | None = None,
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
    return Model(build_artifact(mod, params or {}, options))


def build_artifact(mod: tvm.IRModule, params: Params, options: BuildOptions) -> Artifact:
    artifact, preparation = build_unprepared(mod, params, options)
    return replace(artifact, weights=prepared_weights(preparation))


def build_unprepared(
    mod: tvm.IRModule, params: Params, options: BuildOptions, *, do_weights_change: bool = False
) -> tuple[Artifact, Preparation]:
    """An artifact with no weights, and what makes them from `params` or their later values."""
    target = options.target
    dump = IrDump(options.dump_ir)
    lowered = lower(mod, params, options, dump, do_weights_change=do_weights_change)
    prepare, main = lowered.prepare, lowered.main
    artifact = Artifact(
        library=b"",
        weights=(),
        signature=lowered.signature,
        machine=machine_of(target),
        kernels=tuple(kernel_info(symbol, call) for symbol, call in main.calls),
        faults=tuple(main.faults),
    )
    probes = [probes_for(target)]
    library = library_of(main, target, probes, "compiling", dump, artifact.replays)
    preparing = options.preparing if do_weights_change else _unoptimised(options.preparing)
    preparation = Preparation(
        library=library_of(prepare, preparing, (), "packing weights", IrDump(None)),
        weights=tuple(lowered.weights.values()),
        names=tuple(value.name for value in lowered.weights),
        faults=tuple(prepare.faults),
    )
    return replace(artifact, library=library), preparation


def _unoptimised(target: Target) -> Target:
    """For code that runs once: LLVM's passes take seconds, and save it milliseconds."""
    return Target({**target.export(), "opt-level": 0})


def lower(
    mod: tvm.IRModule,
    params: Params,
    options: BuildOptions,
    dump: IrDump,
    *,
    do_weights_change: bool = False,
) -> Lowered:
    graph = replace(read_relax(mod, params), do_weights_change=do_weights_change)
    signature = signature_of(mod, graph)
    dump("import", mod)
    graph = run_phases(graph, options, after_each=dump)
    prepare, main = write_relax(graph, options.target)
    dump("calls", tvm.IRModule({"prepare": prepare.function, "main": main.function}))
    dump("kernels", tvm.IRModule(main.kernels))
    _log.info("%d kernel calls, of %d distinct kernels", len(main.calls), len(main.kernels))
    return Lowered(signature, graph.weights, prepare, main)
