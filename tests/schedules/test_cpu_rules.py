"""Every choice that a rule offers gives the same values, with the tiles of every kind of CPU."""

import random

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torchvision.ops import roi_align

from schedules.knobs import Knobs
from schedules.llvm import cpu
from tests.helpers import assert_close, assert_matches_torch

# LLVM splits a vector that is wider than this machine's, so any of these runs anywhere.
CPUS = {
    "avx2": cpu.Cpu(vector_bytes=32, registers=16, level2_bytes=1 << 16, cores=3),
    "avx512": cpu.Cpu(vector_bytes=64, registers=32, level2_bytes=1 << 20, cores=64),
    "neon": cpu.Cpu(vector_bytes=16, registers=32, level2_bytes=1 << 18, cores=1),
}


class EveryRule(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.grouped = nn.Conv2d(3, 24, 5, 2, 2), nn.Conv2d(48, 70, 1, groups=2)
        self.wide, self.same = nn.Conv2d(24, 48, 3, padding=1), nn.Conv2d(48, 48, 3, padding=1)
        self.depthwise, self.head = nn.Conv2d(70, 70, 3, groups=70), nn.Linear(70, 91)

    def forward(self, x, boxes):
        y = self.wide(self.stem(x).relu())
        z = self.depthwise(self.grouped(self.same(y) + y))
        scores = self.head(F.max_pool2d(z, 2).mean((2, 3))).softmax(1)
        return (
            y,
            scores,
            roi_align(z, boxes, 3, 0.5, 2),
            torch.cat([y, z.sum(1, True).mean() * y], 1),
        )


@pytest.mark.parametrize(
    ("name", "is_dynamic"), [*((name, False) for name in CPUS), ("avx512", True)]
)
@pytest.mark.parametrize("seed", [None, 1])
def test_any_knobs_on_any_cpu(name, is_dynamic, seed, monkeypatch):
    choose = Knobs.choose

    def choose_at_random(self, knob, default, choices):
        choices = sorted({default, *choices})
        pick = random.Random(f"{seed}{name}{is_dynamic}{self.prefix}{knob}{choices}").choice(
            choices
        )
        return choose(self, knob, pick, choices)

    monkeypatch.setattr(cpu, "_facts", lambda *_: CPUS[name])
    if seed is not None:
        monkeypatch.setattr(Knobs, "choose", choose_at_random)
    net, boxes = EveryRule(), torch.tensor([[1, 2, 3, 30, 25.0], [0, -4, 5, 11, 60]])
    free = torch.export.Dim.DYNAMIC
    shapes = [{0: free, 2: free, 3: free}, {0: free}] if is_dynamic else None
    model = assert_matches_torch(
        net, torch.randn(2, 3, 45, 38), boxes, dynamic_shapes=shapes, tuning_records=()
    )
    if is_dynamic:
        other = torch.randn(3, 3, 17, 90), boxes[:1]
        assert_close(model(*other), net.requires_grad_(False)(*other))
