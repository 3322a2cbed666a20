"""How `verify` judges a narrow model: by the error that its build measures, but against PyTorch."""

import math
from collections.abc import Sequence
from typing import Any

from relay_frontend.accuracy.output_error import OutputError
from relay_frontend.accuracy.samples import SampleFiles
from relay_frontend.pytorch.capture.program import Capture
from relay_frontend.pytorch.importer.rounding import half_type_of
from relay_frontend.pytorch.nodes import name_of
from relay_frontend.runtime import arrays, structure
from relay_frontend.runtime.model import Model, runner_of
from schedules.planning.precision_request import MAX_ERRORS, PrecisionRequest, narrowest

# `max_error` bounds the error on all the samples together, and one input may fare worse.
_SLACK = 2
_QUANTISERS = ("quantize_", "fake_quantize_")


def own_precision(captured: Capture) -> str:
    """The narrowest to which the model itself rounds."""
    nodes = captured.program.graph.nodes
    if any(name_of(node.target).startswith(_QUANTISERS) for node in nodes if callable(node.target)):
        return "int8"  # a sum in another order can cross a tie, and later layers spread that step
    return narrowest(filter(None, map(half_type_of, nodes)))


def norm_limit(own: str, model: Model, request: PrecisionRequest) -> float | None:
    """None if all is in float32, and so can be compared element by element."""
    narrow = [layer.asked for layer in model.precision.layers if layer.arithmetic != "float32"]
    limit = MAX_ERRORS[narrowest(narrow)]
    if narrow and request.max_error is not None and request.max_error < math.inf:
        limit = request.max_error
    return _SLACK * max(limit, MAX_ERRORS[own]) or None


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
