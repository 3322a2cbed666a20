"""How kernels run: rules that turn declarations into loops, and the choices that steer them.

Names are imported on first use, so that the runtime can use `schedules.host` without the
compiler.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from schedules.building import build

__all__ = ["build"]

_HOMES = {"build": "building"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
