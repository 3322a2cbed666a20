"""`torch.export.export`, as every capture calls it."""

import contextlib
import io
import logging
import sys
from collections.abc import Iterator
from typing import Any

import torch
from torch.export import ExportedProgram

from .internals import FAKE_TENSOR_LOG
from .mutation import ProtectOuterTensors
from .sizes import IgnoreLayoutGuards


def export(
    module: torch.nn.Module, args: Any, kwargs: dict[str, Any], dynamic_shapes: Any = None
) -> ExportedProgram:
    with torch.no_grad(), quietly(), IgnoreLayoutGuards(), ProtectOuterTensors():
        with _traceable_detectors():
            return torch.export.export(module, args, kwargs, dynamic_shapes=dynamic_shapes)


def _traceable_detectors() -> contextlib.AbstractContextManager[None]:
    if "torchvision" not in sys.modules:  # then the model has none of it, and importing is slow
        return contextlib.nullcontext()
    from .detectors.swaps import traceable_detectors

    return traceable_detectors()


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Before it raises an error, export logs a traceback and prints the graph so far."""
    log = logging.getLogger(FAKE_TENSOR_LOG)
    was_disabled, log.disabled = log.disabled, True
    try:
        with contextlib.redirect_stderr(io.StringIO()):
            yield
    finally:
        log.disabled = was_disabled


def gist(error: Exception) -> str:
    """The first paragraph of PyTorch's message, on one line; the rest is advice on debugging it."""
    return " ".join(str(error).strip().split("\n\n")[0].split()) or type(error).__name__
