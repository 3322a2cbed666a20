"""Compile PyTorch vision models with TVM, and run them without PyTorch.

Names are imported on first use: loading a saved model needs neither torch nor the compiler.
"""

import importlib
from typing import TYPE_CHECKING, Any

from relay_frontend.extras import naming_extras

if TYPE_CHECKING:
    from relay_frontend import autotvm, frontend, graph_executor, op
    from relay_frontend.build_module import build
    from relay_frontend.errors import UnsupportedOperatorError
    from relay_frontend.op.registry import register_op
    from relay_frontend.pytorch.api import compile
    from relay_frontend.pytorch.shapes import output_shape_for, register_output_shape
    from relay_frontend.pytorch.verify.compare import verify
    from relay_frontend.runtime.model import load

__all__ = [
    "UnsupportedOperatorError",
    "autotvm",
    "build",
    "compile",
    "frontend",
    "graph_executor",
    "load",
    "op",
    "output_shape_for",
    "register_op",
    "register_output_shape",
    "verify",
]

_HOMES = {
    "UnsupportedOperatorError": "errors",
    "build": "build_module",
    "compile": "pytorch.api",
    "load": "runtime.model",
    "output_shape_for": "pytorch.shapes",
    "register_op": "op.registry",
    "register_output_shape": "pytorch.shapes",
    "verify": "pytorch.verify.compare",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with naming_extras():
        module = importlib.import_module(f"{__name__}.{_HOMES.get(name, name)}")
    return getattr(module, name) if name in _HOMES else module


def __dir__() -> list[str]:
    return list(__all__)
