"""How `verify` judges a narrow model: by the error that its build measures, but against PyTorch."""

from typing import Any

from relay_frontend.accuracy.samples import SampleFiles
from relay_frontend.pytorch.capture.program import Capture
from relay_frontend.pytorch.importer.rounding import half_type_of
from relay_frontend.pytorch.nodes import name_of
from relay_frontend.runtime import arrays, structure
from relay_frontend.runtime.model import Model, runner_of
from schedules.planning.precision_request import PrecisionRequest, narrowest

_QUANTISERS = ("quantize_", "fake_quantize_")


def own_precision(captured: Capture) -> str:
    """The narrowest to which the model itself rounds."""
    nodes = captured.program.graph.nodes
    if any(name_of(node.target).startswith(_QUANTISERS) for node in nodes if callable(node.target)):
        return "int8"  # a sum in another order can cross a tie, and later layers spread that step
    return narrowest(filter(None, map(half_type_of, nodes)))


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
