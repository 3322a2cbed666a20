"""Fourier layers and lone transforms, beside PyTorch: `python -m benchmarks.fourier [NAME ...]`."""

import os
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, fft, nn

from relay_frontend.pytorch.seeding import fixed_seed

from . import fourier_networks as networks
from . import race
from .cases import Case


class _Lone(nn.Module):
    """One call of `torch.fft`. Complex tensors come and go as pairs, which PyTorch only views."""

    def __init__(self, name: str, **options: Any) -> None:
        super().__init__()
        self.name = name
        self.options = options

    def forward(self, x: Tensor) -> Tensor:
        signal = x if self.name.startswith("r") else torch.view_as_complex(x)
        result: Tensor = getattr(fft, self.name)(signal, **self.options)
        return torch.view_as_real(result) if result.is_complex() else result


CASES: dict[str, tuple[Callable[[], nn.Module], tuple[int, ...]]] = {
    "lama_unit": (lambda: networks.FourierUnit(192), (1, 192, 64, 64)),
    "lama_branch": (lambda: networks.SpectralTransform(384), (1, 384, 64, 64)),
    "lama_branch_odd": (lambda: networks.SpectralTransform(384), (1, 384, 67, 94)),
    "gfnet_filter": (lambda: networks.GlobalFilter(14, 384), (1, 196, 384)),
    "gfnet_block": (lambda: networks.GlobalFilterBlock(14, 384), (8, 196, 384)),
    "fno_layer": (lambda: networks.SpectralConvolution(32, 12), (4, 32, 64, 64)),
    "rfft2_14x14x384": (lambda: _Lone("rfft2", dim=(0, 1)), (14, 14, 384)),
    "rfft2_64x64x192": (lambda: _Lone("rfft2", dim=(0, 1)), (64, 64, 192)),
    "rfft2_192x64x64": (lambda: _Lone("rfft2"), (192, 64, 64)),
    "irfft2_192x64x64": (lambda: _Lone("irfft2"), (192, 64, 33, 2)),
    "fft2_512x512": (lambda: _Lone("fft2"), (512, 512, 2)),
    "fft_9000x16": (lambda: _Lone("fft"), (9000, 16, 2)),
    "fft_1024": (lambda: _Lone("fft"), (1024, 2)),
    "fft_256x1024": (lambda: _Lone("fft"), (256, 1024, 2)),
    "rfft_256x1024": (lambda: _Lone("rfft"), (256, 1024)),
    "fft_1009": (lambda: _Lone("fft"), (1009, 2)),
    "fft_256x1009": (lambda: _Lone("fft"), (256, 1009, 2)),
    "fft_65537": (lambda: _Lone("fft"), (65537, 2)),
    "fft_1048576": (lambda: _Lone("fft"), (1 << 20, 2)),
}


def load(name: str) -> Case:
    make, shape = CASES[name]
    with fixed_seed():
        return Case(make().eval(), (torch.randn(shape),), 1, "PyTorch", peers=("PyTorch",))


def main(names: list[str]) -> bool:
    """Whether any result was wrong."""
    if unknown := [name for name in names if name not in CASES]:
        sys.exit(f"there is no case {unknown[0]!r}; choose from {', '.join(CASES)}")
    are_right = []
    for name in names or CASES:
        print(name)
        are_right.append(race.race(load(name), len(os.sched_getaffinity(0)), {}))
    return not all(are_right)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
