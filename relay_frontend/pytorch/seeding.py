"""Random weights that make a comparison with PyTorch mean something.

As libraries initialise them, many networks give nearly zero for any input, which every
implementation matches, or amplify rounding until none does.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn

_CALIBRATION_BATCH, _CALIBRATION_ELEMENTS = 8, 3_000_000
_RESIDUAL_GAIN = 0.1  # at 1, a random ResNet-50 amplifies rounding 200-fold; at 0.1, 7-fold


@contextmanager
def fixed_seed() -> Iterator[None]:
    """Draw the same random numbers every time, and leave the caller's generator as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        yield


def seeded(create: Callable[[], nn.Module], shape: Sequence[int] | None = None) -> nn.Module:
    """`create()` with repeatable weights, calibrated for inputs of `shape`, in eval mode."""
    with fixed_seed():
        module = create()
    return calibrate(module, shape)


def calibrate(module: nn.Module, shape: Sequence[int] | None) -> nn.Module:
    """Give a new module's zeroed weights values, and its batch norms the statistics of noise."""
    module.eval()
    norms = [layer for layer in module.modules() if _is_batch_norm(layer)]
    with fixed_seed(), torch.no_grad():
        for layer in module.modules():
            weight = getattr(layer, "weight", None)
            if isinstance(weight, nn.Parameter) and weight.dim() > 1 and not weight.any():
                weight.normal_(std=0.02)
        last_of_branches = {_last_norm(block) for block in module.modules()}
        for norm in norms:
            if norm.affine:
                norm.bias.normal_(std=0.1)
                if norm in last_of_branches or not norm.weight.any():
                    norm.weight.fill_(_RESIDUAL_GAIN)
        if norms and shape:
            _measure_statistics(module, norms, torch.randn(_batch_for(shape), *shape[1:]))
    return module


def _batch_for(shape: Sequence[int]) -> int:
    """Large inputs give enough samples in a smaller batch."""
    return min(max(_CALIBRATION_ELEMENTS // max(math.prod(shape[1:]), 1), 2), _CALIBRATION_BATCH)


def _measure_statistics(module: nn.Module, norms: list[Any], batch: torch.Tensor) -> None:
    momenta = [norm.momentum for norm in norms]
    for norm in norms:
        norm.training, norm.momentum = True, 1.0
    module(batch)
    for norm, momentum in zip(norms, momenta):
        norm.training, norm.momentum = False, momentum


def _is_batch_norm(layer: nn.Module) -> bool:
    return isinstance(layer, nn.modules.batchnorm._BatchNorm)


def _last_norm(block: nn.Module) -> nn.Module | None:
    """The batch norm that ends a ResNet block's residual branch."""
    norms = [layer for layer in block.children() if _is_batch_norm(layer)]
    return norms[-1] if norms and hasattr(block, "downsample") else None
