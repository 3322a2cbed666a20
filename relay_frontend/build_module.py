"""From a Relax module and its weights to a model that runs and saves.

Every frontend goes this way, as far as it needs.
"""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import tvm

from relay_frontend.accuracy.asked_ceilings import asked_of
from relay_frontend.accuracy.narrow_build import NarrowBuild
from relay_frontend.accuracy.samples import Call, rereadable
from relay_frontend.emit.fleet import joined
from relay_frontend.emit.ir_dump import IrDump
from relay_frontend.emit.write_artifact import Lowered, write_artifact, write_unprepared
from relay_frontend.emit.write_signature import signature_of
from relay_frontend.executors.arguments import checking_order, module_of, target_of
from relay_frontend.executors.evaluator import Evaluator
from relay_frontend.executors.library import Library
from relay_frontend.graph.ir import Graph
from relay_frontend.graph.read_relax import read_relax
from relay_frontend.runtime.artifact import Artifact, Preparation
from relay_frontend.runtime.model import Model
from relay_frontend.runtime.signature import Signature
from relay_frontend.transform.pipeline import run_phases
from schedules.planning.options import BuildOptions
from schedules.planning.precision_request import Precision
from schedules.records.history import Logs
from schedules.targets import TargetLike

__all__ = ["build", "create_executor"]

Params = Mapping[str, Any]  # weights by name, as arrays of any library

_EXECUTORS = ("graph", "vm", "debug", "aot")


@checking_order
def build(
    mod: tvm.IRModule,
    target: TargetLike = "llvm",
    params: Params | None = None,
    *,
    target_host: TargetLike | None = None,
    mod_name: str = "default",
    executor: None = None,
    runtime: None = None,
    workspace_memory_pools: None = None,
    constant_memory_pools: None = None,
    tuning_records: Logs | None = None,
    dump_ir: str | os.PathLike[str] | None = None,
    winograd: bool = True,
    precision: Precision | None = None,
    calibration: Iterable[Any] | None = None,
    max_error: float | None = None,
) -> Model:
    """Compile `mod`, with the parameters that `params` names as constant weights.

    `tuning_records` is a log's path or several, and `()` means none. `None` means the log of an
    enclosing `autotvm.apply_history_best`, or else the shipped logs. `precision`, `calibration`
    and `max_error` are as for `compile`, but with no `calibration` no error is measured.

    `lib[mod_name](device)` is what a `GraphModule` takes.
    """
    choices = dict(executor=executor, runtime=runtime)
    pools = dict(
        workspace_memory_pools=workspace_memory_pools, constant_memory_pools=constant_memory_pools
    )
    if given := [name for name, value in (choices | pools).items() if value is not None]:
        raise ValueError(f"leave out {given[0]}=: there is one runtime, which plans its own memory")
    if not isinstance(mod_name, str) or not mod_name:
        raise TypeError(f"mod_name must be a string that is not empty, not {mod_name!r}")
    options = BuildOptions.of(
        target_of(target, target_host),
        tuning_records,
        winograd=winograd,
        dump_ir=dump_ir,
        precision=precision,
        calibration=calibration,
        max_error=max_error,
    )
    artifact = build_artifact(module_of(mod), params or {}, options)
    return Library(replace(artifact, name=mod_name), params or {})


def create_executor(
    kind: str = "debug",
    mod: tvm.IRModule | None = None,
    device: Any = None,
    target: TargetLike = "llvm",
    params: Params | None = None,
) -> Evaluator:
    """Its `evaluate()` builds `mod`, and gives a function from inputs to TVM tensors.

    Every `kind` is the same compiled model.
    """
    if not isinstance(kind, str) or kind not in _EXECUTORS:
        raise ValueError(f"the kind of executor is one of {_EXECUTORS}, not {kind!r:.80}")
    return Evaluator(mod, device, params or {}, lambda mod, params: build(mod, target, params))


def build_artifact(
    mod: tvm.IRModule, params: Params, options: BuildOptions, example: Call | None = None
) -> Artifact:
    """A narrow build with no calibration measures its error on the `example`."""
    if options.lesser_targets:
        return joined(_for_each_target(mod, params, options, example))
    dump = IrDump(options.dump_ir)
    graph, signature = _read(mod, params, dump)
    if asked := asked_of(mod, graph, options.precision):
        return NarrowBuild(graph, signature, asked, options, dump, example).artifact()
    graph = run_phases(graph, options, last="precision", after_each=dump)
    return write_artifact(graph, signature, options, dump)


def narrowed_graph(
    mod: tvm.IRModule, params: Params, options: BuildOptions, example: Call | None = None
) -> tuple[Graph, Signature]:
    """The graph that `build_artifact` compiles, after the phase "precision"."""
    options.require_one_target()
    graph, signature = _read(mod, params, IrDump(None))
    if asked := asked_of(mod, graph, options.precision):
        return NarrowBuild(
            graph, signature, asked, options, IrDump(None), example
        ).graph(), signature
    return run_phases(graph, options, last="precision"), signature


def build_unprepared(
    mod: tvm.IRModule, params: Params, options: BuildOptions, *, do_weights_change: bool = False
) -> tuple[Artifact, Preparation]:
    """In float32: an artifact with no weights, and what makes them from `params` or later ones."""
    dump = IrDump(options.dump_ir)
    lowered = lower(mod, params, options, dump, do_weights_change=do_weights_change)
    return write_unprepared(lowered, options, dump)


def lower(
    mod: tvm.IRModule,
    params: Params,
    options: BuildOptions,
    dump: IrDump,
    *,
    do_weights_change: bool = False,
) -> Lowered:
    graph, signature = _read(mod, params, dump)
    graph = replace(graph, do_weights_change=do_weights_change)
    graph = run_phases(graph, options, last="precision", after_each=dump)
    return Lowered.of(graph, signature, options, dump)


def _for_each_target(
    mod: tvm.IRModule, params: Params, options: BuildOptions, example: Call | None
) -> Iterator[Artifact]:
    """The IR that is dumped is the first's."""
    request = options.precision
    if request.calibration is not None:
        signature = signature_of(mod, read_relax(mod, params))
        request = replace(request, calibration=rereadable(request.calibration, signature))
    for target in (options.target, *options.lesser_targets):
        options = replace(options, target=target, lesser_targets=(), precision=request)
        yield build_artifact(mod, params, options, example)
        options = replace(options, dump_ir=None)


def _read(mod: tvm.IRModule, params: Params, dump: IrDump) -> tuple[Graph, Signature]:
    graph = read_relax(mod, params)
    signature = signature_of(mod, graph)
    dump("import", mod)
    return graph, signature
