"""Networks that neither torchvision nor timm builds by name, with seeded weights."""

import functools
import os
from collections.abc import Callable
from typing import Any

import torch
import torchvision
from torch import nn

from relay_frontend.pytorch.seeding import calibrate

Network = tuple[nn.Module, tuple[torch.Tensor]]


class UNet(nn.Module):
    """A ResNet-18 encoder. Each step up doubles the map, joins a skip, and has two 3x3 layers."""

    def __init__(self, classes: int = 2, widths: tuple[int, ...] = (256, 128, 64, 32, 16)) -> None:
        super().__init__()
        net = torchvision.models.resnet18()
        stem = nn.Sequential(net.conv1, net.bn1, net.relu)
        first = nn.Sequential(net.maxpool, net.layer1)
        self.down = nn.ModuleList([stem, first, net.layer2, net.layer3, net.layer4])
        layer = torchvision.ops.Conv2dNormActivation
        self.up = nn.ModuleList(
            nn.Sequential(layer(below + skip, width), layer(width, width))
            for below, skip, width in zip((512, *widths), (256, 128, 64, 64, 0), widths)
        )
        self.head = nn.Conv2d(widths[-1], classes, 3, padding=1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        skips = []
        for stage in self.down:
            x = stage(x)
            skips.append(x)
        skips.pop()
        for stage in self.up:
            x = nn.functional.interpolate(x, scale_factor=2)
            x = stage(torch.cat([x, skips.pop()], 1) if skips else x)
        return self.head(x)


class _Transformer(nn.Module):
    """The first output of a transformers model, whose hooks cannot be pickled."""

    def __init__(self, name: str, **settings: int) -> None:
        import transformers

        super().__init__()
        self.recipe = functools.partial(_Transformer, name, **settings)
        kind = getattr(transformers, name)
        self.network = kind(kind.config_class(**settings)).eval()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.network(x)[0]

    def __reduce__(self) -> tuple[Any, ...]:
        return self.recipe, (), self.state_dict()

    def __setstate__(self, state: dict[str, torch.Tensor]) -> None:
        self.eval().load_state_dict(state)


def yolo(name: str) -> nn.Module:
    os.environ["YOLO_OFFLINE"] = "1"
    import ultralytics

    module = ultralytics.YOLO(f"{name}.yaml").model
    module.model[-1].export, module.model[-1].format = True, "onnx"  # one tensor, as it is deployed
    return module


def _segformer_b0() -> nn.Module:
    return _Transformer("SegformerForSemanticSegmentation", num_labels=150)


def _dinov2_s() -> nn.Module:
    return _Transformer("Dinov2Model", hidden_size=384, num_attention_heads=6, image_size=518)


# With the side of its image.
BUILDERS: dict[str, tuple[Callable[[], nn.Module], int]] = {
    "yolo11n": (functools.partial(yolo, "yolo11n"), 640),
    "unet": (UNet, 256),
    "segformer_b0": (_segformer_b0, 512),
    "dinov2_s": (_dinov2_s, 224),
}


def load(name: str, batch: int) -> Network:
    build, side = BUILDERS[name]
    return calibrate(build(), (1, 3, side, side)), (torch.randn(batch, 3, side, side),)
