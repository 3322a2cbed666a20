"""Compile a small model that uses conv2d, unfold and roi_align, check it, and time it.

Run it with `python -m relay_frontend.pytorch.demo`, or name `relay_frontend.pytorch.demo:model`
on the command line.
"""

import statistics
import sys
import time
import timeit
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn
from torchvision.ops import roi_align

from relay_frontend.pytorch.seeding import calibrate, fixed_seed


class RegionClassifier(nn.Module):
    """Scores boxes: patches by unfold, features by convolution, regions by RoI Align."""

    def __init__(self, patch: int = 4, width: int = 64, pooled: int = 7, classes: int = 10) -> None:
        super().__init__()
        self.patch = patch
        self.pooled = pooled
        self.features = nn.Sequential(
            _layer(3 * patch * patch, width, 1), _layer(width, width, 3), _layer(width, width, 3)
        )
        self.head = nn.Sequential(
            nn.Flatten(),
            nn.Linear(width * pooled * pooled, 128),
            nn.ReLU(),
            nn.Linear(128, classes),
        )

    def forward(self, image: torch.Tensor, rois: torch.Tensor) -> torch.Tensor:
        rows, columns = (size // self.patch for size in image.shape[2:])
        patches = F.unfold(image, self.patch, stride=self.patch).unflatten(2, (rows, columns))
        regions = roi_align(
            self.features(patches),
            rois,
            self.pooled,
            1 / self.patch,
            sampling_ratio=2,
            aligned=True,
        )
        return self.head(regions)


def _layer(inputs: int, outputs: int, kernel: int) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())


def model() -> tuple[nn.Module, tuple[torch.Tensor, torch.Tensor]]:
    """The model with seeded weights, and an image with 100 boxes."""
    with fixed_seed():
        module = RegionClassifier().eval()
        image = torch.randn(1, 3, 224, 224)
        corners = torch.rand(100, 2) * 112
        sides = torch.rand(100, 2) * 96 + 16
    calibrate(module.features, (1, 3 * module.patch**2, 14, 14))
    return module, (image, torch.cat([torch.zeros(100, 1), corners, corners + sides], dim=1))


def main() -> int:
    # Here, so that the model can be had where the compiler is not installed.
    from relay_frontend import compile
    from relay_frontend.pytorch.verify.compare import LIMIT, relative_error

    module, args = model()
    print("Compiling a model of unfold, conv2d and roi_align ...", flush=True)
    start = time.perf_counter()
    compiled = compile(module, args)
    print(f"compiled in  {time.perf_counter() - start:7.1f} s")
    with torch.no_grad():
        error = relative_error(compiled(*args), module(*args))
        verdict = "matches" if error <= LIMIT else "DOES NOT match"
        print(f"error        {error:7.1e} of the output's scale: {verdict} PyTorch")
        theirs, ours = _milliseconds(module, args), _milliseconds(compiled, args)
    print(f"PyTorch      {theirs:7.2f} ms")
    print(f"topi-ext     {ours:7.2f} ms ({theirs / ours:.1f}x)")
    return 0 if error <= LIMIT else 1


def _milliseconds(function: Any, args: tuple[Any, ...]) -> float:
    time.sleep(0.3)  # until the other engine's idle threads stop spinning
    return 1e3 * statistics.median(timeit.repeat(lambda: function(*args), number=1, repeat=50))


if __name__ == "__main__":
    sys.exit(main())
