"""An ONNX model whose inputs' sizes are settled, as `compile`, `verify` and the commands see it."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx

from relay_frontend.accuracy.report import Report
from relay_frontend.accuracy.samples import Call
from relay_frontend.onnx import inputs
from relay_frontend.onnx.graph_converter import CustomConverters
from relay_frontend.onnx.reading import ModelLike, read_model
from relay_frontend.onnx.summary import summarize
from relay_frontend.onnx.to_relax import Imported, Importer
from relay_frontend.runtime.signature import TensorInfo
from schedules.planning.options import BuildOptions

_log = logging.getLogger("topi_ext")


@dataclass(frozen=True)
class OnnxSubject:
    model: onnx.ModelProto
    inputs: list[TensorInfo]
    examples: dict[str, np.ndarray] = field(default_factory=dict)  # for all inputs, or none
    custom: CustomConverters | None = None

    @classmethod
    def of(
        cls,
        model: ModelLike,
        example_args: Sequence[Any] | None = None,
        example_kwargs: Mapping[str, Any] | None = None,
        dynamic_shapes: Any = None,
        custom: CustomConverters | None = None,
    ) -> "OnnxSubject":
        loaded = read_model(model)
        examples = inputs.named_examples(loaded, example_args, example_kwargs)
        infos = inputs.inputs_of(loaded, inputs.shapes_of(examples, dynamic_shapes))
        return cls(loaded, infos, examples, custom)

    @property
    def example(self) -> Call | None:
        return ((), self.examples) if self.examples else None

    def imported(self, outputs: Sequence[str] | None = None) -> Imported:
        pairs = (
            p for x, y in zip(self.inputs, self.examples.values()) for p in zip(x.shape, y.shape)
        )
        sizes = {name: size for name, size in pairs if isinstance(name, str)}
        _log.debug("converting operators", extra={"progress": ("convert", 0, 1)})
        imported = Importer(self.model, self.inputs, self.custom, outputs).imported(sizes=sizes)
        _log.debug("converted operators", extra={"progress": ("convert", 1, 1)})
        return imported

    def verify(self, options: BuildOptions) -> Report:
        from relay_frontend.onnx.verify import Verifier  # it needs ONNX Runtime

        example = self.examples or inputs.made_up(self.inputs)
        return Verifier(self.model, self.imported, example, options).report()

    def summary(self) -> object:
        return summarize(self.model, self.inputs)
