"""The model that tasks came from, which the tuner builds with its finalists to time them in it."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from relay_frontend.accuracy.local_build import unannounced
from relay_frontend.emit.ir_dump import IrDump
from relay_frontend.emit.write_artifact import write_artifact
from relay_frontend.graph.ir import Graph
from relay_frontend.runtime.runner import Runner
from relay_frontend.runtime.signature import Signature
from schedules.kernel.knobs import Setting
from schedules.planning.options import BuildOptions
from schedules.records.history import History
from schedules.records.record import Key
from schedules.tuning.measuring.inputs import evaluated
from schedules.tuning.task import Task, Timer
from topi_ext.language.dtypes import is_float_type

_BRIEFEST_SECONDS = 1e-9  # a coarse clock may give 0


@dataclass(eq=False)
class TunedModel:
    graph: Graph  # after the phase "precision"
    signature: Signature
    options: BuildOptions
    sizes: Mapping[str, float]
    sample: Sequence[np.ndarray] | None  # or else it is timed on noise
    tasks: list[Task] = field(default_factory=list)  # of each kernel call

    @property
    def can_run(self) -> bool:
        """Integers that were made up could be any index or length."""
        takes_noise = all(is_float_type(v.dtype) or v.dtype == "uint8" for v in self.graph.inputs)
        return self.options.target.kind.name == "llvm" and (self.sample is not None or takes_noise)

    @functools.cached_property
    def calls(self) -> Sequence[Key]:
        return [task.key for task in self.tasks]

    def timer(self, knobs: Mapping[Key, Mapping[str, Setting]]) -> Timer:
        options = replace(self.options, history=History.choosing(knobs), dump_ir=None)
        with unannounced():
            runner = Runner(write_artifact(self.graph, self.signature, options, IrDump(None)))
        return lambda: np.maximum(runner.kernel_seconds(self._inputs), _BRIEFEST_SECONDS)

    @functools.cached_property
    def _inputs(self) -> Sequence[np.ndarray]:
        if self.sample is not None:
            return self.sample
        random = np.random.default_rng(0)

        def noise(shape: Sequence[int], dtype: str) -> np.ndarray:
            return random.uniform(0, 256 if dtype == "uint8" else 1, shape).astype(dtype)

        return [
            noise([int(evaluated(size, self.sizes)) for size in value.shape], value.dtype)
            for value in self.graph.inputs
        ]
