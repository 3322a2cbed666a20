"""One operator as a model of its own, through its converter and the usual pipeline."""

from collections.abc import Sequence
from typing import Any

import tvm
from tvm import relax

from relay_frontend.build_module import build_artifact
from relay_frontend.importing.tensors import is_tensor
from relay_frontend.pytorch.functional.arguments import OpenSize, TensorType
from relay_frontend.pytorch.importer.to_relax import import_operator
from relay_frontend.pytorch.internals import OpOverload
from relay_frontend.runtime.artifact import Artifact
from schedules.planning.options import BuildOptions


def build(operator: OpOverload, arguments: Sequence[Any], target: str) -> Artifact:
    """It takes the tensors, and then one whose shape is 0 and each `OpenSize`, if there is any."""
    values = [_stand_in(argument) for argument in arguments]
    parameters = [value for value in values if is_tensor(value)]
    sizes = [value for value, given in zip(values, arguments) if isinstance(given, OpenSize)]
    if sizes:
        parameters.append(relax.Var("sizes", relax.TensorType([0, *sizes], arguments[0].dtype)))
    options = BuildOptions.of(target)
    return build_artifact(import_operator(operator, values, parameters), {}, options)


def _stand_in(argument: Any) -> Any:
    if isinstance(argument, OpenSize):
        return tvm.ir.Var(argument.name, "int64")
    if not isinstance(argument, TensorType):
        return argument
    shape = [
        tvm.ir.Var(f"{argument.name}_dim{axis}", "int64") if size is None else size
        for axis, size in enumerate(argument.shape)
    ]
    return relax.Var(argument.name, relax.TensorType(shape, argument.dtype))
