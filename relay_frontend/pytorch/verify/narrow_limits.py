"""How `verify` judges a narrow model: by the error that its build measures, but against PyTorch."""

import math
from collections.abc import Sequence
from typing import Any

import tvm

from relay_frontend.accuracy.asked_ceilings import own_rounding
from relay_frontend.accuracy.output_error import OutputError
from relay_frontend.accuracy.samples import SampleFiles
from relay_frontend.runtime import arrays, structure
from relay_frontend.runtime.model import Model, runner_of
from schedules.planning.precision_request import MAX_ERRORS, PrecisionRequest, narrowest

# `max_error` bounds the error on all the samples together, and one input may fare worse.
_SLACK = 2


def norm_limit(mod: tvm.IRModule, model: Model, request: PrecisionRequest) -> float | None:
    """None if all is in float32, and so can be compared element by element."""
    own = MAX_ERRORS[_own_precision(mod, model)]
    narrow = [layer.asked for layer in model.precision.layers if layer.arithmetic != "float32"]
    limit = MAX_ERRORS[narrowest(narrow)]
    if narrow and request.max_error is not None and request.max_error < math.inf:
        limit = request.max_error
    return _SLACK * max(limit, own) or None


def is_narrow_itself(mod: tvm.IRModule, model: Model) -> bool:
    return _own_precision(mod, model) != "float32"


def norm_errors(model: Model, ours: Sequence[Any], theirs: Sequence[Any]) -> dict[str, float]:
    error = OutputError(runner_of(model).artifact.signature)
    error.add(*(list(map(arrays.to_numpy, side)) for side in (ours, theirs)))
    return error.by_output()


def typical_call(
    model: Model, request: PrecisionRequest
) -> tuple[tuple[Any, ...], dict[str, Any]] | None:
    """A command's example is made up, so its first sample of calibration stands in for it."""
    if not isinstance(request.calibration, SampleFiles):
        return None
    signature = runner_of(model).artifact.signature
    _, sample = next(request.calibration.read(signature))
    call = signature.input_structure
    named = structure.rebuild(call, (arrays.to_torch(array.copy()) for array in sample))
    args = []
    for name in call["positional"]:
        if name not in named:
            break
        args.append(named.pop(name))
    return tuple(args), named


def _own_precision(mod: tvm.IRModule, model: Model) -> str:
    edges = (info.dtype for info in (*model.inputs, *model.outputs))
    return narrowest([*own_rounding(mod).values(), *filter(MAX_ERRORS.__contains__, edges)])
