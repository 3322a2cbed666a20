"""`compile` and `verify`, for a model of either frontend. Each imports only the one it needs."""

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from os import PathLike
from typing import Any, Protocol

import numpy as np
import tvm

from relay_frontend.accuracy.report import Report
from relay_frontend.accuracy.samples import Call
from relay_frontend.build_module import build_artifact
from relay_frontend.runtime.model import Model
from schedules.planning.options import BuildOptions
from schedules.planning.precision_request import Precision
from schedules.records.history import Logs
from schedules.targets import TargetLike

Converters = Mapping[str, Callable[..., Any]]


class Subject(Protocol):
    """A model of any frontend, with what is known of its inputs."""

    @property
    def example(self) -> Call | None: ...

    def imported(self) -> tuple[tvm.IRModule, dict[str, np.ndarray]]: ...

    def verify(self, options: BuildOptions) -> Report: ...

    def summary(self) -> object: ...


def subject_of(module: Any, *description: Any) -> Subject:
    """`description` is the examples by position and by name, dynamic shapes, and converters."""
    onnx = sys.modules.get("onnx")
    if isinstance(module, str | PathLike) or (onnx and isinstance(module, onnx.ModelProto)):
        from relay_frontend.onnx.subject import OnnxSubject

        return OnnxSubject.of(module, *description)
    from relay_frontend.pytorch.subject import TorchSubject

    return TorchSubject(module, *description)


def compile(
    module: Any,
    example_args: Sequence[Any] | None = None,
    target: TargetLike = "llvm",
    dynamic_shapes: Any = None,
    tuning_records: Logs | None = None,
    *,
    example_kwargs: dict[str, Any] | None = None,
    dump_ir: str | PathLike[str] | None = None,
    winograd: bool = True,
    custom_convert_map: Converters | None = None,
    precision: Precision | None = None,
    calibration: Iterable[Any] | None = None,
    max_error: float | None = None,
) -> Model:
    """Compile a module, a function, TorchScript, an `ExportedProgram` or an ONNX model or path.

    `example_args` is a tuple of tensors or NumPy arrays, and `dynamic_shapes` is spelled as for
    `torch.export.export`. `tuning_records` is a log's path or several; `None` means the shipped
    logs and `()` none. `dump_ir` is a folder for the IR after each phase.

    `precision` is how much a layer may round: "float32", "high", "float16", "bfloat16", "int8", or
    a dict of those by the layers' names. `calibration` has typical arguments, which int8 needs.
    Layers are widened until the error on those, or else on the example, is within `max_error`.
    """
    options = BuildOptions.of(
        target,
        tuning_records,
        winograd=winograd,
        dump_ir=dump_ir,
        precision=precision,
        calibration=calibration,
        max_error=max_error,
    )
    subject = subject_of(module, example_args, example_kwargs, dynamic_shapes, custom_convert_map)
    return Model(build_artifact(*subject.imported(), options, subject.example))


def verify(
    module: Any,
    example_args: Sequence[Any] | None = None,
    target: TargetLike = "llvm",
    dynamic_shapes: Any = None,
    tuning_records: Logs | None = None,
    *,
    example_kwargs: dict[str, Any] | None = None,
    dump_ir: str | PathLike[str] | None = None,
    winograd: bool = True,
    custom_convert_map: Converters | None = None,
    precision: Precision | None = None,
    calibration: Iterable[Any] | None = None,
    max_error: float | None = None,
) -> Report:
    """Compile as `compile` does, and compare the examples' outputs with PyTorch's.

    An ONNX model's are compared with ONNX Runtime's.
    """
    options = BuildOptions.of(
        target,
        tuning_records,
        winograd=winograd,
        dump_ir=dump_ir,
        precision=precision,
        calibration=calibration,
        max_error=max_error,
    )
    subject = subject_of(module, example_args, example_kwargs, dynamic_shapes, custom_convert_map)
    return subject.verify(options)
