"""Compile PyTorch and ONNX models with TVM, and run them without PyTorch.

The names in `__init__.pyi` are imported on first use: loading a saved model needs neither torch
nor the compiler.
"""

import lazy_loader

from relay_frontend.extras import naming_extras
from relay_frontend.left_out import missing

_import, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


@naming_extras()
def __getattr__(name: str) -> object:
    if name not in __all__:
        raise missing(name, __name__)
    return _import(name)
