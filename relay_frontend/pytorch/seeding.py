"""Random weights that make a comparison with PyTorch mean something.

As libraries initialise them, many networks give nearly zero for any input, which every
implementation matches, or amplify rounding until none does.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from unittest import mock

import torch
from torch import nn

from relay_frontend.pytorch.internals import BatchNorm

_CALIBRATION_BATCH = 8
_CALIBRATION_ELEMENTS = 3_000_000
_SPREAD_OVER_PRIOR = 0.6  # of logits whose bias says that objects are rare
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
        if is_detector(module):
            _make_it_detect(module, norms)
        elif norms and shape:
            _measure_statistics(module, norms, torch.randn(_batch_for(shape), *shape[1:]))
    return module


def is_detector(module: nn.Module) -> bool:
    return type(getattr(module, "transform", None)).__name__ == "GeneralizedRCNNTransform"


def _make_it_detect(detector: Any, norms: list[Any]) -> None:
    """Scale each layer's output to one spread, so that some scores pass the usual thresholds."""

    def rescale(layer: Any, _: Any, output: torch.Tensor) -> torch.Tensor:
        hooks.pop(layer).remove()  # a head is called again for each level
        bias = 0 if layer.bias is None else layer.bias.view(-1, *[1] * (output.dim() - 2))
        has_prior = layer.bias is not None and bool(layer.bias.max() < -2)
        gain = (_SPREAD_OVER_PRIOR if has_prior else 1) / (output - bias).square().mean().sqrt()
        layer.weight *= gain.nan_to_num(1, 1, 1)
        return (output - bias) * gain + bias

    kinds = nn.Conv2d, nn.ConvTranspose2d, nn.Linear
    layers = (layer for layer in detector.modules() if isinstance(layer, kinds))
    hooks = {layer: layer.register_forward_hook(rescale) for layer in layers}
    with mock.patch.multiple(detector.transform, min_size=(256,), max_size=320):
        _measure_statistics(detector, norms, torch.rand(2, 3, 192, 256))
    for hook in hooks.values():
        hook.remove()


def _batch_for(shape: Sequence[int]) -> int:
    """Large inputs give enough samples in a smaller batch."""
    return min(max(_CALIBRATION_ELEMENTS // max(math.prod(shape[1:]), 1), 2), _CALIBRATION_BATCH)


def _measure_statistics(module: nn.Module, norms: list[Any], batch: torch.Tensor) -> None:
    momenta = [norm.momentum for norm in norms]
    for norm in norms:
        norm.training = True
        norm.momentum = 1.0
    module(batch)
    for norm, momentum in zip(norms, momenta):
        norm.training = False
        norm.momentum = momentum


def _is_batch_norm(layer: nn.Module) -> bool:
    return isinstance(layer, BatchNorm)


def _last_norm(block: nn.Module) -> nn.Module | None:
    """The batch norm that ends a ResNet block's residual branch."""
    norms = [layer for layer in block.children() if _is_batch_norm(layer)]
    return norms[-1] if norms and hasattr(block, "downsample") else None
