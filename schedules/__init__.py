"""How kernels run: rules that turn declarations into loops, and the choices that steer them.

Names are imported on first use, so that the runtime can use `schedules.threads` without the
compiler.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from schedules.building import build
    from schedules.planning import plan as plan

__all__ = ["build"]  # `plan` is for our own graph: its arguments and result may change

_HOMES = {"build": "building", "plan": "planning"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
