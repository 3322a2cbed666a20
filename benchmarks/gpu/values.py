"""Whether a model gives the values that PyTorch does on the CPU, by each way of calling it."""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map

from relay_frontend.pytorch.seeding import is_detector
from relay_frontend.pytorch.verify.detections import LEAST_SHARE, share_found
from relay_frontend.runtime.model import Model
from schedules.planning.precision_request import MAX_ERRORS

from ..work import Work

_FLOAT32_LIMIT = 1e-4  # of the output's scale
_DELAY_CYCLES = 20_000_000  # long enough that work on a wrong stream would run first


def error_and_limit(model: Model, work: Work, want: Any, precision: str) -> tuple[float, float]:
    module, args = work
    outputs = list(_outputs(model, args))
    if is_detector(module):
        if not len(want[0]["boxes"]):
            raise ValueError("PyTorch detects nothing, so the comparison would show nothing")
        return 1 - min(share_found(got[0], want[0]) for got in outputs), 1 - LEAST_SHARE
    pairs = (p for got in outputs for p in zip(tree_leaves(got), tree_leaves(want), strict=True))
    return max(_error(*pair) for pair in pairs), MAX_ERRORS[precision] or _FLOAT32_LIMIT


def _outputs(model: Model, args: Any) -> Iterator[Any]:
    """From the host's tensors, and from the GPU's on the default stream and on another."""
    yield _between_other_calls(model, args)
    if not torch.cuda.is_available():
        return
    on_gpu = tree_map(torch.Tensor.cuda, args)
    yield _between_other_calls(model, on_gpu)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        output = _between_other_calls(model, on_gpu)
    yield output


def _between_other_calls(model: Model, args: Any) -> Any:
    """The call before makes this one a replay, and the call after must not overwrite it."""
    others = tree_map(lambda x: x.flip(0), args)
    model(*others)
    if tree_leaves(args)[0].is_cuda:
        torch.cuda._sleep(_DELAY_CYCLES)
    output = model(*args)
    model(*others)
    return tree_map(torch.Tensor.cpu, output)


def _error(got: torch.Tensor, want: torch.Tensor) -> float:
    """As a share of the output's scale."""
    if got.shape != want.shape:
        return math.inf
    differs = (got != want) & ~(got.isnan() & want.isnan())
    gaps = (got.double() - want.double())[differs].abs()
    scale = want.double().nan_to_num(0, 0, 0)
    return float((gaps.max() / scale.abs().max()).nan_to_num(math.inf)) if len(gaps) else 0.0
