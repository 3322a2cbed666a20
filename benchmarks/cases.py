"""The work that is timed."""

import warnings
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from relay_frontend.pytorch.seeding import calibrate, fixed_seed, is_detector
from relay_frontend.pytorch.sources import load_source

from . import architectures, engines, recurrent, work

# With the least speed that we aim for, over the fastest peer's.
NETWORKS = {
    "vgg16": 2,
    "resnet18": 1.8,
    "resnet50": 1.35,
    "mobilenet_v2": 1.3,
    "efficientnet_b0": 1.1,
    "vit_b_16": 1.2,
    **dict.fromkeys(("ssd300_vgg16", "fasterrcnn_resnet50_fpn", "maskrcnn_resnet50_fpn"), 2),
}
OTHER_NETWORKS = {"yolo11n": 2, "unet": 2.3, "segformer_b0": 1.4, "dinov2_s": 1.4}
OWN_OPERATORS = (
    *("correlation", "flow", "rotated_roi_align", "deformable_attention", "plain_roi_align"),
)
# For torchvision's families whose preprocessing gives no one shape.
_SHAPES = {
    "segmentation": [(3, 520, 520)],
    "mvit": [(3, 16, 224, 224)],
    "s3d": [(3, 16, 224, 224)],
    "video": [(3, 16, 112, 112)],
    "optical_flow": [(3, 128, 160)] * 2,
}


@dataclass(frozen=True)
class Case:
    module: nn.Module
    args: tuple[Any, ...]
    target: float | None = None
    """The least speed that we aim for, over that of the baseline."""
    baseline: str | None = None
    """The engine to compare with, or None for the fastest."""
    engine: str = "topi-ext"
    peers: tuple[str, ...] = tuple(engines.PEERS)


class _Conv2d(nn.Module):
    def forward(self, x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        return nn.functional.conv2d(x, weight, padding=1, groups=x.shape[1] // weight.shape[1])


def load(name: str, batch: int) -> Case:
    with fixed_seed():
        match name:
            case _ if name in NETWORKS:
                return Case(*network(f"torchvision:{name}", batch), target=NETWORKS[name])
            case _ if name in OTHER_NETWORKS:
                return Case(*architectures.load(name, batch), target=OTHER_NETWORKS[name])
            case "roi_align":
                return Case(*work.roi_align(batch), 25, "PyTorch")
            case "unfold":
                return Case(*work.unfold(batch), 2, "PyTorch")
            case "roi_pool" | "adaptive_roi_align" | "deform_conv2d" | "nms" | "fold":
                target = {"deform_conv2d": 3, "nms": 2, "fold": 1.5}.get(name, 8)
                return Case(*getattr(work, name)(batch), target, "PyTorch", peers=("PyTorch",))
            case "meta_conv2d" | "meta_grouped_conv2d":
                groups = 8 if "grouped" in name else 1
                args = torch.randn(batch, 64, 56, 56), torch.randn(64, 64 // groups, 3, 3)
                plain = "topi_ext.conv2d"
                return Case(_Conv2d(), args, 0.5, plain, "meta-operators", (plain,))
            case _ if name in OWN_OPERATORS:
                from . import own_operators

                return Case(*own_operators.load(name, batch), "PyTorch", peers=("PyTorch",))
            case _ if name in recurrent.NAMES:
                return Case(*recurrent.load(name, batch), 1, "ONNX Runtime")
            case "conv2d":
                args = torch.randn(batch, 128, 56, 56), torch.randn(128, 128, 3, 3)
                return Case(_Conv2d(), args, 0.8, "PyTorch", engine="topi_ext.conv2d")
        return Case(*network(name, batch), target=1.05)


def network(spec: str, batch: int) -> tuple[Any, tuple[Any, ...]]:
    """A library's model with seeded weights, and inputs of its usual size."""
    with warnings.catch_warnings(action="ignore"):
        source = load_source(spec)
    if spec.startswith("ultralytics:"):  # benchmarks/yolo.py times the whole detector
        return source.module.network, (torch.rand(batch, 3, *source.module.limit),)
    if is_detector(source.module):
        return source.module, (list(torch.rand(batch, 3, 480, 640)),)
    given = [*(source.example_args or ()), *(source.example_kwargs or {}).values()]
    family = type(source.module).__module__.split(".")[2:]
    usual = next((shapes for name, shapes in _SHAPES.items() if name in family), None)
    args = tuple(torch.randn(batch, *shape) for shape in usual or [given[0].shape[1:]])
    if usual and len(args) == 1:
        calibrate(source.module, (1, *usual[0]))
    return source.module, args
