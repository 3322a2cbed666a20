"""From a graph whose layers have their arithmetic to machine code and prepared weights."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import tvm
from tvm.target import Target

from relay_frontend.emit.call_plan import CallPlan, plan_calls
from relay_frontend.emit.ir_dump import IrDump
from relay_frontend.emit.kernel_costs import kernel_info
from relay_frontend.emit.library import cpu_library, gpu_library, preparing_library, sources_of
from relay_frontend.emit.write_relax import write_relax
from relay_frontend.graph.ir import Graph, Value
from relay_frontend.runtime.artifact import Artifact, Preparation
from relay_frontend.runtime.execution.native import prepared_weights
from relay_frontend.runtime.signature import Signature
from relay_frontend.transform.pipeline import run_phases
from schedules.host.cpu_features import AMX
from schedules.host.machine import Machine
from schedules.llvm.gemm import amx
from schedules.planning.options import BuildOptions
from schedules.targets import machine_of

_log = logging.getLogger("topi_ext")


@dataclass(frozen=True)
class Lowered:
    """A model as calls of scheduled kernels: all but its machine code."""

    signature: Signature
    weights: Mapping[Value, np.ndarray]  # what `prepare` takes
    prepare: CallPlan
    main: CallPlan
    do_weights_change: bool

    @classmethod
    def of(
        cls, graph: Graph, signature: Signature, options: BuildOptions, dump: IrDump
    ) -> "Lowered":
        """`graph` has been through the phase "precision"."""
        graph = run_phases(graph, options, first="fuse", after_each=dump)
        prepare, main = plan_calls(graph, options.target)
        dump("calls", f"{prepare}\n{main}")
        dump("kernels", tvm.IRModule(main.kernels))
        return cls(signature, graph.weights, prepare, main, graph.do_weights_change)


def write_artifact(
    graph: Graph, signature: Signature, options: BuildOptions, dump: IrDump
) -> Artifact:
    lowered = Lowered.of(graph, signature, options, dump)
    artifact, preparation = write_unprepared(lowered, options, dump)
    return replace(artifact, weights=prepared_weights(preparation))


def write_unprepared(
    lowered: Lowered, options: BuildOptions, dump: IrDump
) -> tuple[Artifact, Preparation]:
    """An artifact with no weights, and what makes them."""
    target = options.target
    prepare, main = lowered.prepare, lowered.main
    _log.info("%d kernel calls, of %d distinct kernels", len(main.calls), len(main.kernels))
    artifact = Artifact(
        library=b"",
        weights=(),
        signature=lowered.signature,
        machine=_machine_for(main, target),
        kernels=tuple(kernel_info(symbol, call) for symbol, call in main.calls),
        faults=tuple(main.faults),
        has_runtime=target.kind.name == "llvm",
        uses_slots=target.kind.name == "cuda",
    )
    dump.kernels(sources_of(main, target))
    if artifact.has_runtime:
        described = artifact.signature, artifact.kernels, artifact.machine
        library = cpu_library(main, target, *described, dump)
    else:
        library = gpu_library(write_relax(main), main.kernels, target, dump, artifact.replays)
    preparing = options.preparing if lowered.do_weights_change else _unoptimised(options.preparing)
    preparation = Preparation(
        library=preparing_library(prepare, preparing),
        weights=tuple(lowered.weights.values()),
        names=tuple(value.name for value in lowered.weights),
    )
    return replace(artifact, library=library), preparation


def _machine_for(main: CallPlan, target: Target) -> Machine:
    machine = machine_of(target)
    uses_amx = AMX in machine.features and any(map(amx.is_used_by, main.kernels.values()))
    return replace(machine, uses_amx=uses_amx)


def _unoptimised(target: Target) -> Target:
    """For code that runs once: LLVM's passes take seconds, and save it milliseconds."""
    return Target({**target.export(), "opt-level": 0})
