"""Photographs into a model, and its detections drawn on them. It needs no TVM."""

import importlib
from typing import Any

# Relay's `vision` operators share this name. They need the compiler, so load only when asked for.
__all__ = ["get_valid_counts", "non_max_suppression", "roi_align", "roi_pool"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"relay.vision has no {name!r}: it offers {', '.join(__all__)}")
    return getattr(importlib.import_module("relay_frontend.expr.boxes"), name)
