"""A network, and the calibration data that every engine is given for it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import nn
from torch.utils import _pytree as pytree

from relay_frontend.pytorch.seeding import fixed_seed, is_detector
from relay_frontend.pytorch.sources import load_source
from relay_frontend.vision.preprocessing import Preprocessing, open_photograph

from .. import architectures, cases

Args = tuple[Any, ...]

PRETRAINED = {
    "resnet18": "timm:resnet18.a1_in1k",
    "resnet50": "timm:resnet50.a1_in1k",
    "vit_b_16": "transformers:google/vit-base-patch16-224",
}
_NOISE_SAMPLES = 4  # one is much like another


@dataclass(frozen=True)
class Network:
    spec: str
    module: nn.Module
    args: Args
    calibration: list[Args]
    preprocessing: Preprocessing | None = None
    """None where the weights are random."""

    def options(self, precision: str) -> dict[str, Any]:
        """For `relay.compile`. Random weights say nothing of accuracy, so they widen no layer."""
        limit = {} if self.preprocessing else {"max_error": float("inf")}
        return {"precision": precision, "calibration": self.calibration, **limit}


class _Logits(nn.Module):
    def __init__(self, classifier: nn.Module) -> None:
        super().__init__()
        self.classifier = classifier

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.classifier(x).logits


def seeded(name: str, batch: int) -> Network:
    """With random weights, and noise for calibration."""
    is_ours = name in architectures.BUILDERS
    spec = name if ":" in name or is_ours else f"torchvision:{name}"
    threads = torch.get_num_threads()
    # Threads change the last bits of the norms' statistics, and so the keys of the peers' files.
    torch.set_num_threads(1)
    with fixed_seed():
        module, args = (architectures.load if is_ours else cases.network)(spec, batch)
        noise = torch.rand_like if is_detector(module) else torch.randn_like
        calibration = [pytree.tree_map(noise, args) for _ in range(_NOISE_SAMPLES)]
    torch.set_num_threads(threads)
    return Network(spec, module, args, calibration)


def pretrained(name: str, batch: int, calibration_folder: Path) -> Network:
    """A classifier with its library's weights, and photographs for calibration."""
    spec = name if ":" in name else PRETRAINED.get(name, f"torchvision:{name}")
    source = load_source(spec, pretrained=True)
    if source.preprocessing is None or not (source.example_args or source.example_kwargs):
        raise ValueError(f"{spec} is not a classifier of photographs of one size")
    module = _Logits(source.module).eval() if spec.startswith("transformers:") else source.module
    images = photographs(calibration_folder, source.preprocessing)
    calibration = [(x,) for x in images.split(batch) if len(x) == batch]
    if not calibration:
        raise ValueError(f"{calibration_folder} has {len(images)} photographs; a batch is {batch}")
    return Network(spec, module, calibration[0], calibration, source.preprocessing)


def photographs(folder: Path, preprocessing: Preprocessing) -> torch.Tensor:
    """All those in `folder` as one batch, in the order of their names."""
    suffixes = Image.registered_extensions()
    paths = sorted(path for path in folder.glob("*") if path.suffix.lower() in suffixes)
    if not paths:
        raise ValueError(f"there are no photographs in {folder}")
    return torch.stack([torch.from_numpy(preprocessing.apply(open_photograph(p))) for p in paths])
