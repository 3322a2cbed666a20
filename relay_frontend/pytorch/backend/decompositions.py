"""Operators that are restated while AOTAutograd traces, since later would be too late."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

aten = torch.ops.aten


def decompositions() -> dict[Any, Callable[..., Any]]:
    return {aten.native_dropout.default: _dropout}


def _dropout(x: Tensor, p: float, train: bool | None) -> tuple[Tensor, Tensor]:
    """With the draw as a node of its own, made as eager PyTorch makes it on a CPU."""
    if train is False or p == 0:
        return x.clone(), torch.ones_like(x, dtype=torch.bool)
    kept = aten.bernoulli.p(x, 1 - p)
    return x * kept * (1 / (1 - p) if p < 1 else 0), kept > 0
