"""Every choice that a rule offers gives the same values, with the tiles of every kind of CPU."""

import functools
import random

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torchvision.ops import roi_align

import relay_frontend as relay
from relay_frontend.pytorch.api import import_model
from schedules.kernel.knobs import Knobs
from schedules.llvm import cpu
from schedules.llvm.gemm.dot_tile import DotTile
from tests.helpers import assert_close, assert_declares, assert_matches_torch, declared
from tests.topi_ext.gradients.backward_passes import rois
from topi_ext import gradients
from topi_ext.tensor.movement import permute

# LLVM splits a vector that is wider than this machine's, so any of these runs anywhere.
CPUS = {
    "avx2": cpu.Cpu(frozenset(), vector_bytes=32, registers=16, level2_bytes=1 << 16, cores=3),
    "avx512": cpu.Cpu(frozenset(), vector_bytes=64, registers=32, level2_bytes=1 << 20, cores=64),
    "neon": cpu.Cpu(frozenset(), vector_bytes=16, registers=32, level2_bytes=1 << 18, cores=1),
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


@functools.cache
def imported(is_dynamic):
    net = EveryRule().requires_grad_(False)
    args = torch.randn(2, 3, 45, 38), torch.tensor([[1, 2, 3, 30, 25.0], [0, -4, 5, 11, 60]])
    free = torch.export.Dim.DYNAMIC
    shapes = [{0: free, 2: free, 3: free}, {0: free}] if is_dynamic else None
    return net, args, *import_model(net, args, dynamic_shapes=shapes)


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
    net, (x, boxes), mod, params = imported(is_dynamic)
    model = relay.build(mod, params=params, tuning_records=())
    assert_close(model(x, boxes), net(x, boxes))
    if is_dynamic:
        other = torch.randn(3, 3, 17, 90), boxes[:1]
        assert_close(model(*other), net(*other))


def test_a_transposition_of_any_size_and_one_too_small_for_its_squares():
    swap = declared(lambda x: permute(x, (1, 0)), torch.ones(3, 3), shapes=[("rows", "columns")])
    for shape in [(37, 41), (16, 8), (15, 40), (40, 7), (0, 20)]:
        x = torch.randn(shape)
        assert_close(swap(x.t(), x), x.t())


def test_a_scatter_a_slice_of_channels_at_a_time():
    grad, boxes = torch.randn(7, 128, 3, 3), rois(7, side=20)
    options = 0.9, 3, 3, 2, 128, 19, 21, -1, True
    assert_declares(
        lambda grad, boxes: gradients.roi_align_input(grad, boxes, options[3:7], 0.9, -1, True),
        lambda grad, boxes: torch.ops.torchvision._roi_align_backward(grad, boxes, *options),
        *(grad, boxes),
    )


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (torch.nn.Conv2d(16, 2, 3, padding=1), (2, 16, 13, 11)),
        (torch.nn.Conv2d(32, 1, 3, padding=7, dilation=7), (1, 32, 9, 10)),
        (torch.nn.Linear(160, 3), (37, 160)),
        (torch.nn.Linear(40_000, 2), (19, 40_000)),
    ],
)
def test_a_layer_with_a_few_outputs_has_its_lanes_along_the_depth(layer, shape, monkeypatch):
    chosen, original = [], DotTile._totals
    monkeypatch.setattr(DotTile, "_totals", lambda *args: chosen.append(1) or original(*args))
    assert_matches_torch(layer, torch.randn(shape), dynamic_shapes=({0: torch.export.Dim.AUTO},))
    assert chosen


def test_a_single_output_channel_that_an_epilogue_drops():
    layer = torch.nn.Conv2d(16, 1, 3, padding=1).requires_grad_(False)
    assert_matches_torch(lambda x: layer(x)[:, 0].sigmoid(), torch.randn(2, 16, 6, 7))
    assert_matches_torch(lambda x: layer(x).sigmoid(), torch.randn(2, 16, 6, 7))
