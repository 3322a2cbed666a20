"""Seeded weights with which a YOLO finds something. As it is built, it says that all is empty."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from relay_frontend.pytorch.seeding import calibrate, fixed_seed

_BATCH = (2, 3, 192, 192)
_GRAINS = (1, 4, 16, 64)  # in pixels
_NORM_GAIN = 0.25  # SiLU is then nearly linear, and a hundred layers do not amplify rounding
_SHARE_FOUND = 0.01  # of the anchors, which score over a half


def make_it_detect(network: Any) -> None:
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm2d):
            nn.init.constant_(layer.weight, _NORM_GAIN)
    on_noise = nn.Sequential(_Picture(), network)
    calibrate(on_noise, _BATCH)
    head = network.model[-1]
    levels = [*(head.cv3 or ()), *(getattr(head, "one2one_cv3", None) or ())]
    hooks = [level[-1].register_forward_hook(_spread_scores) for level in levels]
    with fixed_seed(), torch.no_grad():
        on_noise(torch.randn(_BATCH))
    for hook in hooks:
        hook.remove()


def _spread_scores(layer: Any, _: Any, logits: Tensor) -> None:
    mean = logits.mean((0, 2, 3))
    spread = logits.std((0, 2, 3))
    best = ((logits.movedim(1, -1) - mean) / spread).amax(-1)
    layer.weight /= spread[:, None, None, None]
    layer.bias.copy_((layer.bias - mean) / spread - best.quantile(1 - _SHARE_FOUND))


class _Picture(nn.Module):
    """Noise from 0 to 1 with patches of every size, as a photograph has."""

    def forward(self, noise: Tensor) -> Tensor:
        patches = (
            F.interpolate(noise[..., ::grain, ::grain], noise.shape[2:], mode="bilinear")
            for grain in _GRAINS
        )
        return torch.stack(list(patches)).sum(0).sigmoid()
