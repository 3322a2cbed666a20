"""Importers, under the names that Relay gave them. Each needs only its own framework."""

import importlib
from typing import TYPE_CHECKING, Any

from relay_frontend.extras import naming_extras

if TYPE_CHECKING:
    from relay_frontend.onnx.api import from_onnx
    from relay_frontend.pytorch.api import from_pytorch

__all__ = ["from_onnx", "from_pytorch"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"relay.frontend has no {name!r}: its importers are {__all__}")
    with naming_extras():
        return getattr(importlib.import_module(f"relay_frontend.{name[len('from_') :]}.api"), name)
