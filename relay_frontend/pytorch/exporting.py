"""`torch.export.export`, as every capture calls it."""

import contextlib
import io
import logging
from collections.abc import Iterator
from typing import Any

import torch
from torch.export import ExportedProgram

from .box_filters import whole_batched_nms
from .mutation import ProtectOuterTensors
from .sizes import IgnoreLayoutGuards


def export(
    module: torch.nn.Module, args: Any, kwargs: dict[str, Any], dynamic_shapes: Any = None
) -> ExportedProgram:
    with torch.no_grad(), _quietly(), IgnoreLayoutGuards(), ProtectOuterTensors():
        with whole_batched_nms():
            return torch.export.export(module, args, kwargs, dynamic_shapes=dynamic_shapes)


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """Before it raises an error, export logs a traceback and prints the graph so far."""
    log = logging.getLogger("torch._subclasses.fake_tensor")
    was_disabled, log.disabled = log.disabled, True
    try:
        with contextlib.redirect_stderr(io.StringIO()):
            yield
    finally:
        log.disabled = was_disabled
