"""A text reader, and recurrent layers alone."""

from typing import Any

import torch
from torch import nn

from relay_frontend.pytorch.seeding import calibrate

NAMES = ("crnn", "lstm", "gru")
_UNITS = 256
_FEATURES = 512
_CHARACTERS = 37
_LINE = (1, 32, 256)  # a grey image of one line of text
_STEPS = 64


class _Layers(nn.Module):
    """Two bidirectional ones."""

    def __init__(self, kind: type[nn.LSTM | nn.GRU]) -> None:
        super().__init__()
        self.layers = kind(_FEATURES, _UNITS, num_layers=2, bidirectional=True)

    def forward(self, x: torch.Tensor) -> Any:
        return self.layers(x)[0]


class _TextReader(nn.Module):
    """A CRNN: seven convolutions make each strip of 4 columns one step for the LSTM."""

    def __init__(self) -> None:
        super().__init__()
        self.features = nn.Sequential(
            *(*_convolution(1, 64), nn.MaxPool2d(2)),
            *(*_convolution(64, 128), nn.MaxPool2d(2)),
            *(*_convolution(128, 256), *_convolution(256, 256), nn.MaxPool2d((2, 1))),
            *(*_convolution(256, 512), *_convolution(512, 512), nn.MaxPool2d((2, 1))),
            *_convolution(512, _FEATURES, kernel=2, padding=0),
        )
        self.reader = _Layers(nn.LSTM)
        self.head = nn.Linear(2 * _UNITS, _CHARACTERS)

    def forward(self, image: torch.Tensor) -> Any:
        return self.head(self.reader(self.features(image).squeeze(2).permute(2, 0, 1)))


def _convolution(inputs: int, outputs: int, kernel: int = 3, padding: int = 1) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, kernel, padding=padding), nn.BatchNorm2d(outputs), nn.ReLU()]


def load(name: str, batch: int) -> tuple[nn.Module, tuple[torch.Tensor, ...]]:
    if name == "crnn":
        reader = _TextReader().eval()
        calibrate(reader, (1, *_LINE))
        return reader, (torch.rand(batch, *_LINE),)
    layers = _Layers(nn.LSTM if name == "lstm" else nn.GRU).eval()
    return layers, (torch.randn(_STEPS, batch, _FEATURES),)
