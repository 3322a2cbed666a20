"""A build at a narrow precision, tried and widened until it meets its limit."""

import copy
import functools
import math
import sys
from dataclasses import dataclass, replace

from relay_frontend.accuracy.asked_ceilings import Asked, with_own_names
from relay_frontend.accuracy.float32_runs import Float32Runs
from relay_frontend.accuracy.local_build import built_here
from relay_frontend.accuracy.samples import Call, calibration_samples, example_samples
from relay_frontend.accuracy.widening import AIMS, widened
from relay_frontend.emit.ir_dump import IrDump
from relay_frontend.emit.write_artifact import write_artifact
from relay_frontend.graph.ir import Graph
from relay_frontend.runtime.artifact import Artifact
from relay_frontend.runtime.precision_table import LayerPrecision, PrecisionRecord
from relay_frontend.runtime.signature import Signature
from relay_frontend.transform.pipeline import run_phases
from schedules.host.cpu_features import AMX, grants_amx
from schedules.host.machine import is_supported
from schedules.planning.narrowing import Narrowing
from schedules.planning.options import BuildOptions
from schedules.planning.precision_request import MAX_ERRORS, narrowest
from schedules.targets import machine_of

_SHARE_OF_INFINITY = 0.5  # an infinite error says nothing of how much must go


@dataclass
class _Trial:
    narrowing: Narrowing
    graph: Graph  # after the phase "precision"
    error: float | None = None
    artifact: Artifact | None = None  # if the build that was measured is for the target


class NarrowBuild:
    def __init__(
        self,
        graph: Graph,
        signature: Signature,
        asked: Asked,
        options: BuildOptions,
        dump: IrDump,
        example: Call | None,
    ) -> None:
        request = options.precision
        self._signature = signature
        self._options = options
        self._dump = dump
        undecided = replace(options, narrowing=Narrowing({}, {}))
        laid_out = run_phases(graph, undecided, last="layout", after_each=dump)
        self._graph, layers = with_own_names(laid_out, options.target.kind.name == "cuda")
        self._ceilings = asked.ceilings(layers)
        self._calibrated = {name for name in layers if self._ceilings[name] == "int8"}
        default = MAX_ERRORS[narrowest(self._ceilings.values())]
        self._limit = default if request.max_error is None else request.max_error
        if request.calibration is None:
            self._samples = example_samples(example, signature)
            self._basis = "the example"
        else:
            self._samples = calibration_samples(request.calibration, signature)
            self._basis = f"{len(self._samples)} sample{'s' * (len(self._samples) > 1)}"

    def graph(self) -> Graph:
        """After the phase "precision", as `artifact` would compile it."""
        if self._limit == math.inf:  # then nothing need be measured
            return self._narrowed(self._ceilings).graph
        return self._settled().graph

    def artifact(self) -> Artifact:
        trial = self._settled()
        record = self._record(trial)
        artifact = trial.artifact or self._built(trial.graph)
        print(record.summary(), file=sys.stderr)
        return replace(artifact, precision=record)

    @functools.cached_property
    def _float32(self) -> Float32Runs:
        return Float32Runs(
            self._graph, self._signature, self._samples, self._calibrated, self._options
        )

    def _settled(self) -> _Trial:
        trial = self._measured(self._narrowed(self._ceilings))
        sensitivities = None
        for aim in AIMS:
            if trial.error is None or trial.error <= self._limit:
                break
            rows = trial.graph.arithmetics
            share = self._limit / trial.error if trial.error < math.inf else _SHARE_OF_INFINITY
            ceilings = dict(trial.narrowing.ceilings)
            del trial  # its weights
            if sensitivities is None:
                sensitivities = self._float32.sensitivities(rows) if share else {}
            ceilings |= widened(rows, sensitivities, aim * share)
            trial = self._measured(self._narrowed(ceilings))
        return trial

    def _narrowed(self, ceilings: dict[str, str]) -> _Trial:
        narrowing = Narrowing(ceilings, self._float32.statistics if self._calibrated else {})
        options = replace(self._options, narrowing=narrowing)
        graph = run_phases(self._graph, options, first="precision", last="precision")
        return _Trial(narrowing, graph)

    def _measured(self, trial: _Trial) -> _Trial:
        if not self._samples:
            return trial
        if not any(row.error for row in trial.graph.arithmetics):
            return replace(trial, error=0.0)
        float32 = self._float32
        if self._runs_here():
            artifact = self._built(trial.graph)
            return replace(trial, error=float32.error_of(artifact), artifact=artifact)
        narrowing = replace(trial.narrowing, chosen_for=self._options.target)
        stand_in = built_here(
            self._graph, self._signature, replace(self._options, narrowing=narrowing)
        )
        return replace(trial, error=float32.error_of(stand_in))

    def _runs_here(self) -> bool:
        machine = machine_of(self._options.target)
        return is_supported(machine) and (AMX not in machine.features or grants_amx())

    def _built(self, graph: Graph) -> Artifact:
        dump = copy.copy(self._dump)  # so that each trial's files replace those of the last
        dump("precision", graph)
        return write_artifact(graph, self._signature, self._options, dump)

    def _record(self, trial: _Trial) -> PrecisionRecord:
        layers = tuple(
            LayerPrecision(row.layer, self._ceilings[row.layer], row.precision, row.arithmetic)
            for row in trial.graph.arithmetics
        )
        names = {layer.name for layer in layers}
        asked = {name: own for name, own in self._ceilings.items() if name not in names}
        basis = self._basis
        if not self._samples:
            basis = "give calibration"
        elif trial.error is None:
            basis = f"the model finds nothing in {basis}"
        limit = None if self._limit == math.inf else self._limit
        return PrecisionRecord(asked, layers, trial.error, limit, basis)
