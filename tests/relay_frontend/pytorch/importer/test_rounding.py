"""Models that use bfloat16 or float16."""

import copy
import json

import numpy as np
import pytest
import torch
from torch import nn

import relay_frontend as relay
from relay_frontend.pytorch.api import import_model
from relay_frontend.runtime import arrays
from tests.helpers import assert_close

HALVES = [torch.bfloat16, torch.float16]


def network():
    torch.manual_seed(0)
    norm = nn.BatchNorm2d(8)
    norm.running_var.uniform_(0.5, 2)
    layers = nn.Conv2d(3, 8, 3, padding=1), norm, nn.ReLU(), nn.Flatten(), nn.Linear(8 * 64, 5)
    return nn.Sequential(*layers).eval()


def rounding_of(module, *examples):
    return json.loads(str(import_model(module, examples)[0]["main"].attrs["rounding"]))


@pytest.mark.parametrize("dtype", HALVES)
def test_a_narrow_model_computes_in_float32_and_rounds_once(dtype, tmp_path):
    module = network().to(dtype)
    x = torch.randn(2, 3, 8, 8).to(dtype)
    relay.compile(module, (arrays.to_numpy(x),)).save(tmp_path / "model.tvm")
    model = relay.load(tmp_path / "model.tvm")
    with torch.no_grad():
        exact = copy.deepcopy(module).double()(x.double())
    got = model(x)
    assert got.dtype == dtype
    torch.testing.assert_close(got.double(), exact, rtol=torch.finfo(dtype).eps / 2, atol=1e-6)
    np.testing.assert_array_equal(model(arrays.to_numpy(x)), arrays.to_numpy(got), strict=True)
    assert rounding_of(module, x) == {"": str(dtype).removeprefix("torch.")}


@pytest.mark.parametrize("dtype", HALVES)
def test_values_are_rounded_where_the_model_makes_them(dtype):
    def function(x, narrow):
        made = [
            x.to(dtype),
            x.type_as(narrow),
            narrow.clone().copy_(x),
            (x * 5000).long().to(dtype),
            torch.full_like(narrow, 0.1),
            torch.arange(4000, dtype=dtype),
            torch.tensor([0.1, 0.7], dtype=dtype),
        ]
        return [value.float() for value in made], narrow == 0.3, narrow > 0.3, narrow.T

    torch.manual_seed(0)
    inputs = torch.randn(3, 20), torch.full((3, 20), 0.3, dtype=dtype)
    got = relay.compile(function, inputs)(*inputs)
    torch.testing.assert_close(got, function(*inputs), rtol=0, atol=0)


class Autocast(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Linear(16, 16)
        self.body = nn.Linear(16, 16)
        self.head = nn.Linear(16, 4)

    def forward(self, x):
        with torch.autocast("cpu", torch.bfloat16):
            hidden = self.body(x).relu()
            with torch.autocast("cpu", enabled=False):
                return self.head(hidden.float()), self.stem(x)


def test_an_autocast_region_rounds_its_operands():
    torch.manual_seed(0)
    module = Autocast()
    x = torch.randn(3, 16)
    with torch.no_grad():
        operands = (t.bfloat16().float() for t in (x, module.body.weight, module.body.bias))
        want = module.head(nn.functional.linear(*operands).relu()), module.stem(x)
    assert_close(relay.compile(module, (x,))(x), want)
    wide = {"head": "float32", "stem": "float32"}
    assert rounding_of(module, x) == {"": "bfloat16", "body": "bfloat16", **wide}
    assert rounding_of(module.stem, x) == {}


def test_compiling_under_autocast():
    module = network()
    x = torch.randn(2, 3, 8, 8)
    with torch.autocast("cpu", torch.bfloat16):
        assert relay.verify(module, (x,)).ok
        assert rounding_of(module, x) == {"": "bfloat16"}


@pytest.mark.parametrize("dtype", HALVES)
def test_verify_allows_the_types_rounding_and_no_more(dtype):
    module = network().to(dtype)
    x = torch.randn(2, 3, 8, 8).to(dtype)
    assert relay.verify(module, (x,)).ok
    report = relay.verify(module, (x,), custom_convert_map={"aten.relu": lambda args, _: args[0]})
    assert not report.ok
    assert "aten.relu" in report.cause


def test_torch_compile_follows_narrow_weights():
    torch.manual_seed(0)
    module = nn.Linear(16, 4).bfloat16()
    x = torch.randn(3, 16).bfloat16()
    compiled = torch.compile(module, backend="topi_ext", options={"fallback": False})
    with torch.no_grad():
        for _ in range(2):
            torch.testing.assert_close(compiled(x), module(x))
            module.weight.data.neg_()


def test_the_next_number_is_refused():
    x = torch.ones(3).half()
    with pytest.raises(relay.UnsupportedOperatorError, match="nextafter with dtype float16"):
        relay.compile(torch.nextafter, (x, x))
