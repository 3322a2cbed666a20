"""Compare a compiled ONNX model with ONNX Runtime, and find the first node that disagrees."""

import math
import os
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx

from relay_frontend.accuracy.report import (
    ROUNDS_TOO_MUCH,
    Report,
    describe,
    norm_errors,
    norm_limit,
)
from relay_frontend.accuracy.samples import SampleFiles, first_sample
from relay_frontend.build_module import build_artifact
from relay_frontend.errors import UnsupportedOperatorError
from relay_frontend.extras import naming_extras
from relay_frontend.onnx.nodes import layer_of, needed_nodes, operator_of
from relay_frontend.onnx.to_relax import Imported
from relay_frontend.runtime.model import Model, runner_of
from schedules.planning.options import BuildOptions
from schedules.planning.precision_request import PrecisionRequest
from schedules.tuning.closeness import LIMIT, relative_errors
from topi_ext.language.dtypes import arithmetic_type

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
with naming_extras():
    import onnxruntime

_REFERENCE = "ONNX Runtime"
_HALVES = {onnx.TensorProto.BFLOAT16: "bfloat16", onnx.TensorProto.FLOAT16: "float16"}
_LARGEST_MESSAGE = 2**31 - 2**20  # bytes, of protobuf's


class Verifier:
    """`imported(outputs)` converts the model, with those outputs in place of its own."""

    def __init__(
        self,
        model: onnx.ModelProto,
        imported: Callable[[Sequence[str] | None], Imported],
        example: Mapping[str, np.ndarray],
        options: BuildOptions,
    ) -> None:
        self._model = model
        self._imported = imported
        self._example = dict(example)
        self._options = options
        self._outputs = [output.name for output in model.graph.output]

    def report(self) -> Report:
        request = self._options.precision
        model = Model(build_artifact(*self._imported(None), self._options, ((), self._example)))
        runner = runner_of(model)
        if isinstance(request.calibration, SampleFiles):  # a command's example is made up
            sample = first_sample(request.calibration, runner.artifact.signature)
            self._example = dict(zip(self._example, sample))
        ours = runner.run(list(self._example.values()))
        theirs = self._reference(self._outputs)
        own = _own_precision(self._model)
        if limit := norm_limit(own, model, request):
            report = Report(
                norm_errors(model, ours, theirs), norm_limit=limit, reference=_REFERENCE
            )
        else:
            errors = dict(zip(self._outputs, map(_error, ours, theirs)))
            report = Report(errors, reference=_REFERENCE)
        if report.ok:
            return report
        if own == "float32" and limit and not self._first_wrong(self._outputs, LIMIT):
            return replace(report, cause=ROUNDS_TOO_MUCH)
        return replace(report, cause=self._cause(LIMIT if own == "float32" else limit or LIMIT))

    def _cause(self, limit: float) -> str:
        nodes = needed_nodes(self._model.graph.node, self._outputs)
        makers = {name: node for node in nodes for name in node.output if _gives_tensors(node)}
        read = {*self._outputs, *(name for node in nodes for name in node.input)} - {""}
        try:
            found = self._first_wrong([name for name in makers if name in read], limit)
        except UnsupportedOperatorError:  # some value cannot be an output
            found = self._first_wrong(self._outputs, limit)
        if not found or found[0] not in makers:
            return "each operator agrees alone, but not when they are fused"
        node = makers[found[0]]
        where = f"{operator_of(node)} (in {layer_of(node)})"
        return f"the first operator to disagree is {where}, {describe(found[1])}"

    def _first_wrong(self, names: Sequence[str], limit: float) -> tuple[str, float] | None:
        options = replace(self._options, dump_ir=None, precision=PrecisionRequest({"": "float32"}))
        runner = runner_of(Model(build_artifact(*self._imported(names), options)))
        errors = map(_error, runner.run(list(self._example.values())), self._reference(names))
        return next(((name, error) for name, error in zip(names, errors) if error > limit), None)

    def _reference(self, names: Sequence[str]) -> list[np.ndarray]:
        model = onnx.ModelProto()
        model.CopyFrom(self._model)
        model.graph.output.extend(
            onnx.ValueInfoProto(name=n) for n in names if n not in self._outputs
        )
        settings = onnxruntime.SessionOptions()
        settings.log_severity_level = 4  # only its exceptions
        # Its fused kernels round otherwise, and in int8 they saturate on a CPU without VNNI.
        settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        settings.add_session_config_entry("session.x64quantprecision", "1")
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "model.onnx")
            is_large = sum(x.ByteSize() for x in model.graph.initializer) > _LARGEST_MESSAGE // 2
            onnx.save(model, path, save_as_external_data=is_large)
            try:
                session = onnxruntime.InferenceSession(path, settings, ["CPUExecutionProvider"])
                return list(session.run(list(names), self._example))
            except Exception as error:  # its errors have no common base
                raise ValueError(f"ONNX Runtime cannot run the model: {error}") from error


def _error(ours: np.ndarray, theirs: np.ndarray) -> float:
    if ours.shape != theirs.shape:
        return math.inf
    sides = (side.astype(arithmetic_type(side.dtype.name), copy=False) for side in (ours, theirs))
    return float(relative_errors(*sides).max(initial=0))


def _gives_tensors(node: onnx.NodeProto) -> bool:
    return node.op_type not in (
        "SplitToSequence",
        "SequenceConstruct",
        "SequenceEmpty",
        "SequenceInsert",
    )


def _own_precision(model: onnx.ModelProto) -> str:
    """The narrowest to which the model itself rounds."""
    if any(
        "QuantizeLinear" in node.op_type or "QLinear" in node.op_type for node in model.graph.node
    ):
        return "int8"  # a sum in another order can cross a tie, and later layers spread that step
    types = {tensor.data_type for tensor in model.graph.initializer}
    types |= {info.type.tensor_type.elem_type for info in model.graph.input}
    return next((name for kind, name in _HALVES.items() if kind in types), "float32")
