"""Layers that work on a spectrum, written from their papers."""

import torch
from torch import Tensor, nn


class FourierUnit(nn.Module):
    """LaMa's (Suvorov et al., 2022): a pointwise layer, with a spectrum's parts as its channels."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        mix = nn.Conv2d(2 * channels, 2 * channels, 1, bias=False)
        self.layer = nn.Sequential(mix, nn.BatchNorm2d(2 * channels), nn.ReLU())

    def forward(self, image: Tensor) -> Tensor:
        spectrum = torch.fft.rfftn(image, dim=(-2, -1), norm="ortho")
        pairs = torch.stack((spectrum.real, spectrum.imag), dim=-1)
        mixed = self.layer(pairs.permute(0, 1, 4, 2, 3).flatten(1, 2))
        pairs = mixed.unflatten(1, (-1, 2)).permute(0, 1, 3, 4, 2).contiguous()
        spectrum = torch.complex(pairs[..., 0], pairs[..., 1])
        return torch.fft.irfftn(spectrum, s=image.shape[-2:], dim=(-2, -1), norm="ortho")


class SpectralTransform(nn.Module):
    """The global branch of LaMa's convolution: a Fourier unit between two pointwise layers."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        half = channels // 2
        narrow = nn.Conv2d(channels, half, 1, bias=False)
        self.narrow = nn.Sequential(narrow, nn.BatchNorm2d(half), nn.ReLU())
        self.unit = FourierUnit(half)
        self.widen = nn.Conv2d(half, channels, 1, bias=False)

    def forward(self, image: Tensor) -> Tensor:
        narrow = self.narrow(image)
        return self.widen(narrow + self.unit(narrow))


class GlobalFilter(nn.Module):
    """GFNet's (Rao et al., 2021): a learnt factor for each frequency of each channel."""

    def __init__(self, side: int, channels: int) -> None:
        super().__init__()
        self.side = side
        self.factors = nn.Parameter(torch.randn(side, side // 2 + 1, channels, 2))

    def forward(self, tokens: Tensor) -> Tensor:
        grid = tokens.unflatten(1, (self.side, self.side))
        spectrum = torch.fft.rfft2(grid, dim=(1, 2), norm="ortho")
        filtered = spectrum * torch.view_as_complex(self.factors)
        return torch.fft.irfft2(filtered, grid.shape[1:3], dim=(1, 2), norm="ortho").flatten(1, 2)


class GlobalFilterBlock(nn.Module):
    def __init__(self, side: int, channels: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(
            nn.LayerNorm(channels),
            GlobalFilter(side, channels),
            nn.LayerNorm(channels),
            nn.Linear(channels, 4 * channels),
            nn.GELU(),
            nn.Linear(4 * channels, channels),
        )

    def forward(self, tokens: Tensor) -> Tensor:
        return tokens + self.branch(tokens)


class SpectralConvolution(nn.Module):
    """FNO's (Li et al., 2021): a complex matrix for each of the lowest frequencies."""

    def __init__(self, channels: int, modes: int) -> None:
        super().__init__()
        self.modes = modes
        shape = 2, channels, channels, modes, modes
        self.matrices = nn.Parameter(torch.randn(shape, dtype=torch.complex64) / channels)

    def forward(self, field: Tensor) -> Tensor:
        modes = self.modes
        spectrum = torch.fft.rfft2(field)
        kept = torch.zeros(spectrum.shape, dtype=torch.complex64)
        for rows, matrices in zip((slice(modes), slice(-modes, None)), self.matrices):
            low = spectrum[:, :, rows, :modes]
            kept[:, :, rows, :modes] = torch.einsum("bixy,ioxy->boxy", low, matrices)
        return torch.fft.irfft2(kept, s=field.shape[-2:])
