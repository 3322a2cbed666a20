"""Models from `torch.ao.quantization`."""

import io

import numpy as np
import pytest
import torch
import torch.ao.quantization as quantization
import torch.nn.functional as F
from torch import nn
from torch.ao.nn.quantized import FloatFunctional
from torch.ao.quantization import quantize_fx

import relay_frontend as relay
from tests.helpers import kernels_of

pytestmark = pytest.mark.filterwarnings("ignore")
SHAPE = (2, 3, 8, 8)
OPS = torch.ops.quantized


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.quant = quantization.QuantStub()
        self.stem = nn.Sequential(nn.Conv2d(3, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU())
        self.depthwise = nn.Conv2d(16, 16, 3, padding=1, groups=16, bias=False)
        self.skip = FloatFunctional()
        self.fc = nn.Linear(64, 10)
        self.dequant = quantization.DeQuantStub()

    def forward(self, x):
        y = self.stem(self.quant(x))
        y = self.skip.add_relu(y, F.relu6(self.depthwise(y), inplace=True))
        y = F.adaptive_avg_pool2d(F.max_pool2d(y, 2), 2)
        return self.dequant(self.fc(torch.flatten(y, 1)))


def converted(x):
    model = Block().eval()
    quantization.fuse_modules(model.stem, ["0", "1", "2"], inplace=True)
    model.qconfig = quantization.get_default_qconfig("fbgemm")
    quantization.prepare(model, inplace=True)(x)
    return quantization.convert(model)


def assert_same_steps(got, want, step):
    """Two kernels may round a near tie apart, and a later layer passes that on."""
    steps = np.abs(np.asarray(got) - want.numpy()) / step
    assert steps.max() < 1.01 and (steps > 0.01).mean() < 0.1


@pytest.fixture(scope="module")
def block():
    torch.manual_seed(0)
    x = torch.randn(SHAPE)
    return converted(x), x


def test_the_prequantised_tutorial(block):
    model, x = block
    file = io.BytesIO()
    torch.jit.save(torch.jit.trace(model, x).eval(), file)
    file.seek(0)
    script = torch.jit.load(file)
    results = []
    for keeps, dtype in ((False, "float32"), (True, "int8")):
        mod, params = relay.frontend.from_pytorch(
            script, [("input", SHAPE)], keep_quantized_weight=keeps
        )
        assert params["stem.0.weight"].dtype == dtype
        lib = relay.build(mod, "llvm", params)
        results.append((kernels_of(lib), lib(x).tolist()))
        assert_same_steps(lib(x), model(x), model.fc.scale)
    assert results[0] == results[1]


def test_a_converted_module_needs_no_trace(block):
    model, x = block
    assert_same_steps(relay.compile(model, (x,))(x), model(x), model.fc.scale)


def test_fx():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = nn.Conv1d(3, 8, 3, 2, 1)
            self.weight = nn.Parameter(torch.randn(5, 16) / 4)

        def forward(self, x):
            y = self.conv(x.flatten(2)).relu()
            return F.linear(torch.cat([y, y + y], 1).mean(2), self.weight)

    x = torch.randn(SHAPE)
    prepared = quantize_fx.prepare_fx(
        Net().eval(), quantization.get_default_qconfig_mapping(), (x,)
    )
    prepared(x)
    model = quantize_fx.convert_fx(prepared)
    want = model(x)
    mod, params = relay.frontend.from_pytorch(torch.jit.trace(model, x), [("x", SHAPE)])
    step = float(list(model.buffers())[-2])
    assert_same_steps(relay.build(mod, params=params)(x), want, step)


def test_dynamic_quantisation():
    model, x = quantization.quantize_dynamic(nn.Sequential(nn.Linear(16, 8))), torch.randn(3, 16)
    torch.testing.assert_close(relay.compile(model, (x,))(x), model(x))


def test_each_operator_gives_pytorchs_integers():
    gamma = torch.rand(3) + 0.5

    def operators(x):
        q = torch.quantize_per_tensor(x, 0.03, 100, torch.quint8)
        changed = q.clone()
        view = changed[0]
        changed.relu_()
        results = [
            view,
            F.hardtanh(q, -0.5, 1),
            F.avg_pool2d(q, 2),
            F.pad(q, (1, 0), value=0.3),
            F.interpolate(q, scale_factor=2.0),
            torch.sigmoid(q),
            torch.tanh(q),
            F.hardsigmoid(q),
            OPS.hardswish(q, 0.02, 30),
            OPS.mul(q, q.transpose(2, 3), 0.05, 128),
            OPS.add_scalar(q, 1.0),
            OPS.add_scalar(q, 4.0),
            OPS.mul_scalar(q, -0.5),
            OPS.batch_norm2d_relu(q, gamma, gamma, gamma, gamma, 1e-5, 0.02, 0),
        ]
        return tuple(part for y in results for part in (y.int_repr(), y.dequantize()))

    x = torch.randn(SHAPE)
    got, want = relay.compile(torch.jit.trace(operators, x), (x,))(x), operators(x)
    for number in range(0, len(want), 2):
        is_same = got[number] == want[number]
        assert (got[number].int() - want[number]).abs().max() <= 1, number // 2
        assert is_same.float().mean() > 0.98, number // 2
        torch.testing.assert_close(got[number + 1][is_same], want[number + 1][is_same])


def test_what_cannot_be_replayed_is_named():
    def quantized(x, dtype=torch.quint8):
        return torch.quantize_per_tensor(x, 0.1, 0, dtype)

    x = torch.randn(4)
    for function, error, message in [
        (lambda x: quantized(x), ValueError, "returns a quantised tensor"),
        (lambda x: quantized(x, torch.qint32).dequantize(), ValueError, "qint32"),
        (lambda x: quantized(x).sort()[1], relay.UnsupportedOperatorError, "sort on quantised"),
    ]:
        with pytest.raises(error, match=message):
            relay.compile(torch.jit.trace(function, x), (x,))
