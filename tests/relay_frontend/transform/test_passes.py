"""What the passes do to a model: the values stay PyTorch's, and the kernels get few."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torchvision.models.resnet import BasicBlock
from torchvision.ops import FrozenBatchNorm2d

import relay_frontend as relay
from relay_frontend.runtime.model import runner_of
from tests.helpers import assert_close, assert_matches_torch, kernels_of


def with_statistics(module):
    for layer in module.modules():
        if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d):
            for tensor in (layer.weight, layer.bias, layer.running_mean, layer.running_var):
                nn.init.uniform_(tensor, 0.5, 1.5)
    return module.eval()


def test_a_residual_block_is_its_convolutions_alone(tmp_path):
    net = nn.Sequential(
        nn.Conv2d(3, 32, 3), BasicBlock(32, 32), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    )
    model = assert_matches_torch(
        with_statistics(net), torch.randn(2, 3, 20, 17), winograd=False, dump_ir=tmp_path
    )
    assert kernels_of(model) == [
        "permute+conv2d",
        "conv2d+relu+pad",
        "conv2d+add+relu",
        "adaptive_avg_pool",
    ]
    assert [kernel.layer for kernel in runner_of(model).artifact.kernels] == [
        "0",
        "1.conv1",
        "1.conv2",
        "2",
    ]
    assert "batch_norm" in (tmp_path / "0-import.txt").read_text()
    assert "batch_norm" not in (tmp_path / "1-simplify.txt").read_text()
    assert "NHWC" in (tmp_path / "2-layout.txt").read_text()


def test_a_depthwise_layer_runs_in_vectors_on_weights_reordered_once(tmp_path):
    conv = nn.Conv2d(24, 24, 3, padding=1, groups=24)
    assert_matches_torch(
        nn.Sequential(nn.Conv2d(3, 24, 1), conv), torch.randn(1, 3, 9, 9), dump_ir=tmp_path
    )
    (line,) = (
        line for line in (tmp_path / "5-plan.txt").read_text().splitlines() if "stencil" in line
    )
    assert "transpose." not in line and "rows." not in line and "vectors.vectors" not in line


def test_identical_kernels_are_compiled_once():
    net = nn.Sequential(*(nn.Linear(8, 8) for _ in range(5)))
    kernels = runner_of(assert_matches_torch(net, torch.randn(3, 8))).artifact.kernels
    assert len(kernels) == 5 and len({kernel.symbol for kernel in kernels}) == 1


@given(st.integers(16, 70), st.sampled_from([16, 48, 96]), st.integers(12, 31), st.integers(0, 2))
def test_winograd(inputs, outputs, side, padding):
    conv, x = nn.Conv2d(inputs, outputs, 3, padding=padding), torch.randn(2, inputs, side, 19)
    assert "winograd" in " ".join(
        kernels_of(assert_matches_torch(nn.Sequential(conv, nn.ReLU()), x))
    )


class Tangle(nn.Module):
    """Shared weights, results that are read twice, and scales that must not be folded."""

    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(16, 16, 3, padding=1), nn.BatchNorm2d(16)
        self.grouped = nn.Conv2d(16, 24, 1, groups=4)
        self.linear, self.over_tokens = nn.Linear(16, 16), nn.BatchNorm1d(16)
        self.by_pixel = nn.Parameter(torch.randn(16))

    def forward(self, x):
        first = self.conv(x)
        second = self.norm(self.conv(self.norm(first) + first))
        gate = second.mean((2, 3), keepdim=True).sigmoid()
        shuffled = self.grouped(second * gate).unflatten(1, (4, 6)).transpose(1, 2).flatten(1, 2)
        tokens = second.flatten(2).transpose(1, 2)
        return (
            first,
            self.conv(x) * self.by_pixel,
            torch.cat([shuffled, first[:, 3:8]], 1).softmax(1),
            self.over_tokens(self.linear(tokens[:, :16])),
            second.permute(3, 0, 2, 1).amax(2) + x[:, :, 0].permute(2, 0, 1),
            F.unfold(second, 2),
            F.conv2d(x, first[:, :, :3, :3]),
        )


def test_fusion_and_layouts_keep_every_value():
    assert_matches_torch(with_statistics(Tangle()), torch.randn(2, 16, 9, 16))


def test_outputs_share_memory_with_nothing():
    weight = torch.ones(4)

    def echo(x):
        y = x + 1
        return x, x.view(2, 2), weight, y, y, y.view(2, 2)

    x = torch.zeros(4)
    model = relay.compile(echo, (x,))
    outputs = model(x)
    assert len({tensor.data_ptr() for tensor in (x, *outputs)}) == 7
    for output in outputs:
        output.fill_(7)
    assert_close(model(x), echo(x))


def test_one_build_serves_every_size():
    net = nn.Sequential(nn.Conv2d(3, 32, 3, 2), nn.MaxPool2d(3, 2, 1), BasicBlock(32, 32))
    net, free = with_statistics(net), torch.export.Dim.DYNAMIC
    model = relay.compile(
        net, (torch.randn(2, 3, 40, 50),), dynamic_shapes=[{0: free, 2: free, 3: free}]
    )
    with torch.no_grad():
        for shape in [(1, 3, 3, 3), (0, 3, 9, 9), (3, 3, 31, 18), (1, 3, 130, 97)]:
            x = torch.randn(shape)
            assert_close(model(x), net(x))
    with pytest.raises(ValueError, match=r"does not fit|must be at least"):
        model(torch.randn(1, 3, 2, 9))


def test_an_infinite_factor_is_not_folded():
    linear, factor = nn.Linear(8, 4), torch.tensor([0, -torch.inf, 1, 2])
    assert_matches_torch(lambda x: linear(x) * factor, torch.randn(3, 8))


def test_only_factors_that_turn_out_tame_are_folded():
    linear, faint, norm = nn.Linear(8, 4), nn.Linear(8, 4, bias=False), nn.BatchNorm1d(4, eps=1e-50)
    faint.weight.data *= 1e-25
    norm.eval().running_var.zero_()
    zeros, small = torch.zeros(4), torch.full((4,), 1e-37)

    def net(x):
        return (
            (linear(x) * (1 / zeros)).sigmoid(),
            (linear(x) * -zeros.log()).sigmoid(),
            (linear(x * 1000) * (1 / small)).sigmoid(),
            faint(x * 1e30) * small,
            norm(linear(x)),
        )

    assert_matches_torch(net, torch.randn(30, 8))


def test_a_frozen_norm_and_a_scale_are_both_folded():
    conv, norm, scale = nn.Conv2d(4, 8, 1), FrozenBatchNorm2d(8), torch.randn(8, 1, 1)
    model = assert_matches_torch(lambda x: norm(conv(x)) * scale.exp(), torch.randn(1, 4, 3, 3))
    assert not any("mul" in kernel for kernel in kernels_of(model))


def test_an_axis_other_than_the_first_may_be_empty():
    def net(x):
        return x + 1, x.softmax(1)

    model = relay.compile(net, (torch.randn(2, 3, 4),), dynamic_shapes=[{1: torch.export.Dim("k")}])
    assert_close(model(torch.randn(2, 0, 4)), net(torch.randn(2, 0, 4)))


def test_a_long_stack_takes_few_kernels_of_few_operands():
    def net(x):
        return torch.stack(x.unbind(1)[::-1])

    x = torch.randn(3, 70, 2)
    model = assert_matches_torch(net, x, dynamic_shapes=[{0: torch.export.Dim("n")}])
    assert len(kernels_of(model)) <= 7
    assert_close(model(x[:2]), net(x[:2]))
