"""One operator as a model of its own, through its converter and the usual pipeline."""

from collections.abc import Sequence
from typing import Any

import torch
import tvm
from tvm import relax

from relay_frontend.build_module import build_artifact
from relay_frontend.pytorch.functional.arguments import OpenSize, TensorType
from relay_frontend.pytorch.importer.converters import CONVERTERS, Context, Refused
from relay_frontend.pytorch.importer.converters.context import is_tensor
from relay_frontend.pytorch.internals import assert_
from relay_frontend.runtime.artifact import Artifact
from schedules.planning.options import BuildOptions


def build(operator: Any, arguments: Sequence[Any], device: str) -> Artifact:
    """It takes the tensors, and then one whose shape is 0 and each `OpenSize`, if there is any."""
    values = [_stand_in(argument) for argument in arguments]
    parameters = [value for value in values if is_tensor(value)]
    sizes = [value for value, given in zip(values, arguments) if isinstance(given, OpenSize)]
    if sizes:
        parameters.append(relax.Var("sizes", relax.TensorType([0, *sizes], arguments[0].dtype)))
    symbols = [size for x in parameters for size in x.ty.shape if isinstance(size, tvm.ir.Var)]
    builder, node = relax.BlockBuilder(), torch.fx.Graph().call_function(operator)
    context = Context(builder, assert_, symbols)
    context.start(node, node)
    with builder.function("main", parameters):
        try:
            result = CONVERTERS[str(operator)](context, *values)
            results = list(map(context.emit, result if isinstance(result, list) else [result]))
        except Exception as error:
            builder._end_block()  # or TVM prints a warning as it frees the builder
            if isinstance(error, Refused):
                raise ValueError(f"cannot compile {operator.overloadpacket} {error}") from None
            raise
        builder.emit_func_output(relax.Tuple(results))
    return build_artifact(
        builder.get(), {}, BuildOptions.of("cuda" if device == "cuda" else "llvm")
    )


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
