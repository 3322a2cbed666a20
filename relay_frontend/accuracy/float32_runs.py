"""What the model does in float32 on the samples: its outputs, its ranges, and its weak layers."""

import logging
from collections.abc import Container, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from relay_frontend.accuracy.local_build import built_here
from relay_frontend.accuracy.output_error import OutputError
from relay_frontend.accuracy.spool import Spool
from relay_frontend.graph.ir import Graph, LayerArithmetic
from relay_frontend.precision.calibration import Calibration
from relay_frontend.precision.ceilings import CEILINGS
from relay_frontend.precision.rounding_noise import noise_gains, with_noise
from relay_frontend.runtime.artifact import Artifact
from relay_frontend.runtime.runner import Runner
from relay_frontend.runtime.signature import Signature, TensorInfo
from schedules.planning.options import BuildOptions

_T = TypeVar("_T")
_log = logging.getLogger("topi_ext")

# Each layer's sensitivity takes a run of each of a few samples: about this many elements in all.
_PROBED_ELEMENTS = 600_000
_MOST_PROBED = 8
_EXAMPLE = "a narrow build measures its error on the example, which fails"


class Float32Runs:
    """On this machine, whatever the target. The layers in `calibrated` get statistics."""

    def __init__(
        self,
        graph: Graph,
        signature: Signature,
        samples: Spool,
        calibrated: Container[str],
        options: BuildOptions,
    ) -> None:
        self._graph = graph
        self._signature = signature
        self._samples = samples
        self._options = options
        self._outputs = Spool()
        calibration = Calibration(graph, calibrated)
        runner = self._runner(calibration.graph, signature)
        for place in _with_progress("calibrating", range(len(samples))):
            try:
                self._outputs.append(calibration.add(runner.run(samples[place])))
            except ValueError as error:
                is_example = options.precision.calibration is None
                name = _EXAMPLE if is_example else f"calibration sample {place}"
                raise ValueError(f"{name}: {error}") from None
        self.statistics = calibration.statistics()

    def error_of(self, artifact: Artifact) -> float | None:
        runner = Runner(artifact)
        error = OutputError(self._signature)
        for place in _with_progress("measuring the error", range(len(self._samples))):
            if (outputs := _outputs_if_any(runner, self._samples[place])) is None:
                return np.inf
            error.add(outputs, self._outputs[place])
        return error.worst()

    def sensitivities(self, rows: Sequence[LayerArithmetic]) -> dict[str, float]:
        """How far the outputs move when one layer alone rounds, as a multiple of its own error."""
        graph = with_noise(self._graph, self.statistics, len(rows))
        gains_input = TensorInfo("gains", tuple(graph.inputs[-1].shape), "float32")
        signature = replace(self._signature, inputs=(*self._signature.inputs, gains_input))
        runner = self._runner(graph, signature)
        probed = self._probed()
        found = {}
        rounding = [(place, row) for place, row in enumerate(rows) if row.error]
        for place, row in _with_progress("finding the sensitive layers", rounding):
            gains = noise_gains(len(rows), place, row.error, row.error >= CEILINGS["int8"])
            error = OutputError(self._signature)
            for sample in probed:
                if (outputs := _outputs_if_any(runner, [*self._samples[sample], gains])) is None:
                    found[row.layer] = np.inf
                    break
                error.add(outputs, self._outputs[sample])
            else:
                found[row.layer] = error.distance() / row.error
        return found

    def _probed(self) -> Sequence[int]:
        elements = sum(tensor.size for tensor in self._samples[0])
        count = min(round(_PROBED_ELEMENTS / max(elements, 1)), _MOST_PROBED, len(self._samples))
        return np.linspace(0, len(self._samples) - 1, max(count, 1), dtype=int).tolist()

    def _runner(self, graph: Graph, signature: Signature) -> Runner:
        return Runner(built_here(graph, signature, self._options))


def _outputs_if_any(runner: Runner, tensors: Sequence[np.ndarray]) -> list[np.ndarray] | None:
    """None if rounding made a bad index or size of a sample that float32 ran."""
    try:
        return runner.run(tensors)
    except (ValueError, IndexError, ZeroDivisionError):
        return None


def _with_progress(activity: str, items: Sequence[_T]) -> Iterator[_T]:
    for done in range(len(items) + 1):
        _log.debug(activity, extra={"progress": (activity, done, len(items))})
        if done < len(items):
            yield items[done]
