"""What ONNX Runtime's quantiser writes runs on integers, with the file's own scales."""

import numpy as np
import onnx
import pytest
import torch
from torch import nn

import relay_frontend as relay
from tests.helpers import kernels_of
from tests.onnx_models import by_onnx_runtime, exported, noise


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Conv2d(16, 32, 3, 2, 1), nn.Conv2d(32, 32, 1)
        self.tokens, self.head = nn.Linear(64, 64), nn.Linear(64, 32)

    def forward(self, x):
        x = self.first(x).relu()
        x = torch.cat([x + self.second(x), x.sigmoid()], 1)
        return self.head(self.tokens(x.flatten(2).transpose(1, 2)).mean(1))


@pytest.mark.parametrize(("form", "data"), [("QDQ", "QInt8"), ("QOperator", "QUInt8")])
def test_layers_multiply_the_files_integers(form, data, tmp_path):
    from onnxruntime import quantization as q

    samples = iter([{"x0": noise(8, 16, 16, 16)} for _ in range(4)])

    class Reader(q.CalibrationDataReader):
        def get_next(self):
            return next(samples, None)

    x, path = noise(8, 16, 16, 16), tmp_path / "int8.onnx"
    q.quantize_static(
        exported(Network(), torch.tensor(x)),
        path,
        Reader(),
        q.QuantFormat[form],
        per_channel=True,
        reduce_range=True,  # or ONNX Runtime's own sums saturate on a CPU without VNNI
        activation_type=q.QuantType[data],
    )
    model = relay.compile(path, target="llvm")
    kernels = kernels_of(relay.compile(path, target="llvm -mtriple=x86_64-linux-gnu -mcpu=znver4"))
    assert sum("narrow_product" in name for name in kernels) == 4
    got, (want,) = model(x), by_onnx_runtime(onnx.load(path), x)
    step = np.diff(np.unique(want)).min()
    assert np.abs(got - want).max() < 1.01 * step and (got == want).mean() > 0.95
