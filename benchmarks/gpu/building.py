"""Compile a case for the kit, with no weights; and variants of it, whose products' knobs differ."""

import json
import math
import re
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from tvm import te

import relay_frontend as relay
from examples import correlation
from relay_frontend.build_module import narrowed_graph
from relay_frontend.emit.ir_dump import IrDump
from relay_frontend.emit.write_artifact import Lowered, write_unprepared
from relay_frontend.graph.ir import Graph, KernelCall
from relay_frontend.pytorch.api import import_model
from relay_frontend.runtime import model_file
from relay_frontend.runtime.signature import Signature
from schedules.kernel.knobs import Setting
from schedules.planning.options import BuildOptions
from schedules.planning.planner import plan
from schedules.records.history import History
from schedules.records.record import Key, Record, Status, by_outline
from schedules.targets import host_of

from ..work import Work
from . import small_work
from .cases import Case

_NO_DUMP = IrDump(None)


def add_case(folder: Path, case: Case, target: str, variants: int = 0) -> None:
    work = case.load()
    graph, signature, options = graph_of(case, work, target)
    state = work[0].state_dict()  # which the other machine makes from the seed
    default = Lowered.of(graph, signature, options, _NO_DUMP)
    if case.rule and case.rule not in rules_of(default):
        message = f"{folder.name} is meant for the rule {case.rule}, which takes none of it"
        warnings.warn(message, stacklevel=2)
    _write(folder, default, options, state, {})
    calls = {call.workload.key: call for _, call in default.main.calls} if variants else {}
    untried = {key: _neighbours(call, options) for key, call in calls.items()}
    for number in range(variants):
        records = {
            key: _record(calls[key], knobs, options)
            for key, rest in untried.items()
            if (knobs := next(rest, None))
        }
        if not records:
            break
        tuned = replace(options, history=History(by_outline(records.values())))
        lowered = Lowered.of(graph, signature, tuned, _NO_DUMP)
        _write(folder / f"variant{number}", lowered, tuned, state, records)


def graph_of(case: Case, work: Work, target: str) -> tuple[Graph, Signature, BuildOptions]:
    """No layer is widened, so that each runs on the instruction that the case is for."""
    module, args = work
    schedules = {"cuda": correlation.on_gpu} if case.has_own_schedule else None
    relay.register_op(
        "kit_correlation", correlation.compute, converts=small_work.CORRELATION, schedules=schedules
    )
    relay.register_op("kit_hidden_product", _plain_sum, converts=small_work.HIDDEN_PRODUCT)
    options = BuildOptions.of(
        target,
        winograd=False,
        precision=case.precision,
        calibration=[args] if case.precision == "int8" else None,
        max_error=None if case.precision == "float32" else math.inf,
    )
    graph, signature = narrowed_graph(*import_model(module, args), options)
    return graph, signature, replace(options, preparing=host_of(options.target))


def _plain_sum(x: te.Tensor, y: te.Tensor) -> te.Tensor:
    k = te.reduce_axis((0, x.shape[1]), "k")
    return te.compute((x.shape[0], y.shape[0]), lambda i, j: te.sum(x[i, k] * y[j, k], axis=k))


def rules_of(lowered: Lowered) -> set[str]:
    return {rule for _, call in lowered.main.calls if call.plan for rule in call.plan.rules}


def _neighbours(call: KernelCall, options: BuildOptions) -> Iterator[dict[str, Setting]]:
    """A product's knobs, changed one at a time, the smallest changes first."""
    assert call.plan
    chosen = call.plan.knobs
    changes = [
        (abs(place - choices.index(chosen[name])), {**chosen, name: value}, name)
        for name, choices in call.plan.space.items()
        if name.startswith("product")
        for place, value in enumerate(choices)
        if value != chosen[name]
    ]
    for _, knobs, name in sorted(changes, key=lambda change: change[0]):
        for wanted in (knobs, {name: knobs[name]}):  # the others stay, unless they no longer fit
            if not (made := plan(call.workload, options, wanted)).unfit:
                yield dict(made.knobs)
                break


def _record(call: KernelCall, knobs: Mapping[str, Setting], options: BuildOptions) -> Record:
    """It makes a build take `knobs`. Its times only stand in until the GPU has measured them."""
    key = Key.of(call.workload.key, options.target)
    return Record(key, call.workload.name, Status.CONFIRMED, knobs, 1.0, 1.0, None, 0.0, 0.0)


def _write(
    folder: Path,
    lowered: Lowered,
    options: BuildOptions,
    state: Mapping[str, Any],
    records: Mapping[str, Record],
) -> None:
    artifact, preparation = write_unprepared(lowered, options, _NO_DUMP)
    folder.mkdir(parents=True)
    model_file.write(artifact, folder / "unprepared.tvm")
    (folder / "prepare.so").write_bytes(preparation.library)
    weights = zip(preparation.names, preparation.weights)
    np.savez_compressed(
        folder / "constants.npz", *(array for name, array in weights if name not in state)
    )
    instructions = set(re.findall(rb"\bmma\.sync[\w.]+", artifact.library))  # in its PTX
    notes = {
        "weights": preparation.names,
        "rules": sorted(rules_of(lowered)),
        "instructions": sorted(name.decode() for name in instructions),
        "workloads": {symbol: call.workload.key for symbol, call in lowered.main.calls},
        "records": {key: _unmeasured(record) for key, record in records.items()},
    }
    (folder / "notes.json").write_text(json.dumps(notes))


def _unmeasured(record: Record) -> dict[str, Any]:
    measured = ("status", "seconds", "default_seconds", "time", "spent")
    return json.loads(record.to_json()) | dict.fromkeys(measured)
