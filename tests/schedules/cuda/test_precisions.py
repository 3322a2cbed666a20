"""Whole models at each precision, in the emulator."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torchvision.ops import roi_align

import relay_frontend as relay
from relay_frontend.runtime.model import runner_of
from schedules.planning.precision_request import MAX_ERRORS
from tests.helpers import kernels_of
from tests.schedules.cuda import jobs

ARITHMETICS = {"high": "tf32", "float16": "float16", "bfloat16": "bfloat16", "int8": "int8"}


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.depthwise = (
            nn.Conv2d(16, 32, 3, padding=1),
            nn.Conv2d(32, 32, 3, 1, 1, 1, 32),
        )
        self.mix, self.qkv, self.head = nn.Conv2d(32, 32, 1), nn.Linear(32, 96), nn.Linear(32, 32)

    def forward(self, x, boxes):
        x = self.mix(self.depthwise(self.stem(x).relu()))
        tokens = roi_align(x, boxes, 3, 1.0, 2).flatten(2).transpose(1, 2)
        q, k, v = self.qkv(F.layer_norm(tokens, [32])).view(2, 9, 3, 2, 16).permute(2, 0, 3, 1, 4)
        return self.head(F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2))


def examples():
    return torch.randn(1, 16, 8, 8), torch.tensor([[0, 0, 0, 5, 6], [0, 2, 1, 7, 7.0]])


@pytest.mark.parametrize("precision", ARITHMETICS)
def test_a_network(gpu, precision, tmp_path):
    module, args = Network().eval(), examples()
    with gpu.compiling():
        model = relay.compile(module, args, gpu.target, precision=precision, calibration=[args])
    model.save(tmp_path / "model.tvm")
    (got,) = gpu.run(jobs.call_model, tmp_path / "model.tvm", [[x.numpy() for x in args]])
    want = module(*args).detach()
    error = float((torch.tensor(got) - want).norm() / want.norm())
    assert 0 < error < MAX_ERRORS[precision] / 2
    assert error == pytest.approx(model.precision.error, rel=0.5)  # as the CPU's stand-in found

    *layers, attention = (layer.arithmetic for layer in model.precision.layers)
    assert layers[:1] + layers[2:] == [ARITHMETICS[precision]] * 4
    assert attention == ARITHMETICS[precision].replace("int8", "bfloat16")
    assert sum("narrow_attention" in name for name in kernels_of(model)) == 1
    if precision.endswith("16"):  # all that passes between its kernels is narrow
        assert layers[1] == f"float32 on {precision}"
        assert all(name.endswith("cast") or "cast+" in name for name in kernels_of(model)[:-1])
        assert {w.dtype.name for w in runner_of(model).artifact.weights if w.size > 500} == {
            precision
        }


def test_attention_is_widened_as_a_layer_is(emulator):
    args = tuple(torch.randn(3, 1, 2, 20, 16) * 3)
    with emulator.compiling():
        model = relay.compile(
            F.scaled_dot_product_attention,
            args,
            emulator.target,
            precision="bfloat16",
            max_error=1e-4,
        )
    assert [layer.arithmetic for layer in model.precision.layers] == ["float32"]


@pytest.mark.parametrize("precision", ["high", "float16", "bfloat16"])
def test_range(emulator, precision, tmp_path):
    """Float16's own is for its data alone, and only when it is asked for."""
    layer = nn.Linear(32, 32, bias=False)
    layer.weight.data *= torch.logspace(-12, 12, 32)[:, None]
    x = torch.randn(16, 32) * (1 if precision == "float16" else 1e9)
    with emulator.compiling():
        model = relay.compile(layer, (x,), emulator.target, precision=precision, max_error=1)
    model.save(tmp_path / "model.tvm")
    (got,) = emulator.run(jobs.call_model, tmp_path / "model.tvm", [[x.numpy()]])
    want = layer(x).detach()
    assert model.precision.layers[0].arithmetic == ARITHMETICS[precision]
    assert ((torch.tensor(got) - want).norm(dim=0) < MAX_ERRORS[precision] * want.norm(dim=0)).all()


def test_a_transformers_heads_are_read_where_they_lie(emulator, tmp_path):
    layer = nn.TransformerEncoderLayer(32, 2, 64, batch_first=True, norm_first=True).eval()
    x = torch.randn(3, 10, 32)
    with emulator.compiling():
        model = relay.compile(layer, (x,), emulator.target, precision="float16", dump_ir=tmp_path)
    model.save(tmp_path / "model.tvm")
    (got,) = emulator.run(jobs.call_model, tmp_path / "model.tvm", [[x.numpy()]])
    want = layer(x).detach()
    assert (torch.tensor(got) - want).norm() < 1e-3 * want.norm()
    sources = [
        text for path in tmp_path.glob("*.cu") if "topi_mma_f16((" in (text := path.read_text())
    ]
    assert len(sources) == 5 and all(text.count("__global__") == 2 for text in sources)
