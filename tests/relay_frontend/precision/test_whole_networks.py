"""Networks of every kind of layer stay narrow, and right, in the arithmetic of each kind of CPU."""

import dataclasses
import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torchvision.ops import roi_align

import relay_frontend as relay
from relay_frontend import autotvm
from relay_frontend.runtime.model import runner_of
from schedules import llvm
from schedules.llvm.cpu import Cpu
from schedules.llvm.gemm.arithmetics import arithmetics
from schedules.records import log_file
from schedules.records.record import Status
from schedules.targets import parse_target
from tests.helpers import kernels_of

ARM = "llvm -mtriple=aarch64-linux-gnu"
BOXES = torch.tensor([[0, 2, 3, 20, 15.0], [0, -4, 5, 11, 30]])


def only(monkeypatch, target, name):
    """Layers take the arithmetic of that CPU by that name if they can, whatever it costs."""
    cpu = Cpu.of(parse_target(target))

    def offered(layer, _):
        found = arithmetics(layer, cpu)
        return [dataclasses.replace(a, cycles=0) if str(a) == name else a for a in found]

    monkeypatch.setattr(llvm, "arithmetics", offered)


def error(got, want):
    return float((got - want).norm() / want.norm())


class EveryLayer(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.stem = nn.Conv2d(3, 16, 3, padding=1)
        self.expand = nn.Conv2d(16, 32, 1)
        self.depthwise = nn.Conv2d(32, 32, 3, padding=1, groups=32)
        self.project = nn.Conv2d(32, 16, 1)
        self.side = nn.Conv2d(16, 8, 3, 2, 1, groups=2)
        self.joined = nn.Conv2d(24, 16, 3, padding=1)
        self.last = nn.Conv2d(16, 8, 1)
        self.regions = nn.Linear(16 * 3 * 3, 24)
        self.heads = nn.Linear(24, 12)
        for weight in (p for p in self.parameters() if p.ndim > 1):
            nn.init.kaiming_normal_(weight)

    def forward(self, image, boxes):
        x = F.max_pool2d(self.stem(image).relu(), 2)
        x = x + self.project(F.relu6(self.depthwise(F.silu(self.expand(x)))))
        small = F.interpolate(self.side(x), size=x.shape[2:])
        x = self.joined(torch.cat([small, x], 1))
        regions = F.gelu(self.regions(roi_align(x, boxes, 3, 0.5, 2).flatten(1)))
        tokens = regions.view(1, -1, 3, 8).transpose(1, 2)
        mixed = F.scaled_dot_product_attention(tokens / 4, tokens / 4, tokens)
        return self.last(x), self.heads(mixed.transpose(1, 2).flatten(2))


@pytest.mark.parametrize(
    ("target", "precision", "name", "limit"),
    [
        ("llvm -mtriple=x86_64-linux-gnu -mcpu=haswell", "int8", "int8", 0.05),
        (f"{ARM} -mcpu=neoverse-n1", "int8", "int8", 0.05),
        ("llvm -mtriple=x86_64-linux-gnu -mcpu=znver4", "bfloat16", "bfloat16", 0.01),
        ("llvm -mtriple=x86_64-linux-gnu -mcpu=haswell", "high", "int16", 5e-4),
    ],
)
def test_every_layer_at_any_size(target, precision, name, limit, monkeypatch):
    only(monkeypatch, target, name)
    module = EveryLayer().eval().requires_grad_(False)
    samples = [(torch.randn(1, 3, 32, 40), BOXES) for _ in range(40)]
    free = torch.export.Dim.DYNAMIC
    options = dict(precision=precision, calibration=samples, max_error=math.inf)
    model = relay.compile(module, samples[0], "llvm", [{2: free, 3: free}, {0: free}], **options)
    for args in (samples[0], (torch.randn(1, 3, 22, 17), BOXES[[1, 0, 0]])):
        assert all(0 < error(*pair) < limit for pair in zip(model(*args), module(*args)))
    assert sum(layer.arithmetic == name for layer in model.precision.layers) >= 6
    if name == "int8":
        rounders = {kernel for kernel in kernels_of(model) if "to_steps" in kernel}
        anchors = ("product", "conv2d", "roi_align", "attention")
        alone = {kernel for kernel in rounders if not any(name in kernel for name in anchors)}
        assert alone == {"permute+to_steps+pad", "widen+to_steps"}  # the image, and a shared part
        assert "max_pool" in kernels_of(model)


@pytest.mark.parametrize("name", ["int8", "int16"])
def test_inputs_far_out_of_range_never_wrap(name, monkeypatch):
    only(monkeypatch, "llvm -mtriple=x86_64-linux-gnu -mcpu=haswell", name)
    module = nn.Linear(512, 16, bias=False).requires_grad_(False)
    module.weight.fill_(1)[8:] *= -1
    samples = torch.rand(4, 3, 512)
    options = dict(precision="int8", calibration=samples, max_error=math.inf)
    model = relay.compile(module, (samples[0],), **options)
    x = torch.tensor([[5.0], [1e12], [-1e12]]).expand(3, 512)
    inside = x.clamp(0, samples.max()) if name == "int8" else x
    torch.testing.assert_close(model(x), module(inside), rtol=0.1, atol=512 / 255)


@pytest.mark.parametrize("tile", [2, 4])
def test_integer_winograd_keeps_a_spike_from_its_neighbours(tile, monkeypatch):
    only(monkeypatch, "llvm -mtriple=x86_64-linux-gnu -mcpu=haswell", f"int16 winograd{tile}")
    torch.manual_seed(0)
    module, x = nn.Conv2d(32, 32, 3, padding=1).requires_grad_(False), torch.randn(1, 32, 19, 22)
    model = relay.compile(module, (x,), precision="bfloat16")
    assert model.precision.layers[0].arithmetic == f"int16 winograd{tile}"
    x[0, 3, 9, 9] = 1e6
    want = module(x)
    assert ((model(x) - want).norm(dim=1) / want.norm(dim=1)).max() < 2.4e-3


@pytest.mark.parametrize("name", ["int8", "bfloat16"])
def test_narrow_kernels_are_tuned(name, monkeypatch, tmp_path):
    only(monkeypatch, "llvm -mtriple=x86_64-linux-gnu -mcpu=znver4", name)
    module, x = nn.Sequential(nn.Linear(64, 64), nn.Linear(64, 32)), torch.randn(40, 64)
    mod, params = relay.frontend.from_pytorch(module.eval(), [("x", x.shape)])
    options = dict(precision=name, calibration=[x], max_error=math.inf)
    _, task, _ = autotvm.task.extract_from_program(mod, "llvm", params, **options)
    autotvm.tune(task, trials=3, log_file=tmp_path / "log.jsonl")
    assert Status.FAILED not in {record.status for record in log_file.read(tmp_path / "log.jsonl")}
    model = relay.build(mod, "llvm", params, tuning_records=tmp_path / "log.jsonl", **options)
    assert error(model(x), module(x).detach()) < 0.03
    assert name in {weight.dtype.name for weight in runner_of(model).artifact.weights}
