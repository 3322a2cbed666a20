"""bfloat16 and float16 as storage types."""

import subprocess

import pytest
import torch
from tvm import te, tirx

import schedules
from schedules import codegen
from schedules.targets import parse_target

pytestmark = pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
TARGETS = ["llvm", "llvm -mcpu=nehalem"]


def every_value(dtype):
    return torch.arange(1 << 16).to(torch.int16).view(getattr(torch, dtype)).clone()


def assert_same(got, want):
    torch.testing.assert_close(got, want, rtol=0, atol=0, equal_nan=True)
    assert torch.equal(got.signbit() | got.isnan(), want.signbit() | want.isnan())


def computed(formula, x, want, target="llvm"):
    data = te.placeholder(x.shape, str(x.dtype).removeprefix("torch."))
    result = te.compute(want.shape, lambda *at: formula(data, *at))
    got = torch.empty(want.shape, dtype=want.dtype)
    schedules.build([data, result], target)(x, got)
    return got


@pytest.mark.parametrize("target", TARGETS)
def test_every_value_widens_exactly(dtype, target):
    x = every_value(dtype)
    assert_same(computed(lambda t, i: t[i].astype("float32"), x, x.float(), target), x.float())


@pytest.mark.parametrize("target", TARGETS)
def test_rounding_is_to_the_nearest_even_and_keeps_nan(dtype, target):
    exact = every_value(dtype).float().view(torch.int32)
    tie = 1 << (15 if dtype == "bfloat16" else 12)
    words = torch.cat([exact + step for step in (0, 1, -1, tie - 1, tie, tie + 1)])
    subnormal_ties = torch.arange(4096) * 2.0**-25
    x = torch.cat([words.view(torch.float32), subnormal_ties, every_value("bfloat16").float()])
    want = x.to(getattr(torch, dtype))
    assert_same(computed(lambda t, i: t[i].astype(dtype), x, want, target), want)


@pytest.mark.parametrize("target", TARGETS)
def test_padding_transposes_selects_and_arithmetic(dtype, target):
    torch.manual_seed(0)
    x = torch.randn(19, 37).to(getattr(torch, dtype))
    low = tirx.const(-1.5, dtype)
    zero = tirx.const(0, dtype)
    cases = [
        (lambda t, i, j: t[j, i], x.T),
        (
            lambda t, i, j: tirx.if_then_else(j >= 3, t[i, j - 3], low),
            torch.nn.functional.pad(x, (3, 0), value=-1.5),
        ),
        (lambda t, i, j: tirx.Select(t[i, j] < zero, zero, t[i, j]), x.relu()),
        (lambda t, i, j: t[i, j] * t[i, 0] + low, x * x[:, :1] - 1.5),
        (lambda t, i, j: tirx.floor(t[i, j]).astype("int32"), x.floor().int()),
    ]
    for formula, want in cases:
        assert_same(computed(formula, x, want, target), want)


@pytest.mark.parametrize("lanes", [1, 16])
def test_pairs_are_read_as_words(dtype, lanes):
    data = tirx.decl_buffer([2 * lanes], dtype, layout=None)
    words = tirx.decl_buffer([lanes], "int32", layout=None)
    pairs = tirx.BufferLoad(data, [tirx.Ramp(0, 1, 2 * lanes)])
    value = tirx.reinterpret("int32" if lanes == 1 else f"int32x{lanes}", pairs)
    store = tirx.BufferStore(words, value, [0 if lanes == 1 else tirx.Ramp(0, 1, lanes)])
    module = codegen.generate({"main": tirx.PrimFunc([data, words], store)}, parse_target("llvm"))
    x = every_value(dtype)[16000 : 16000 + 2 * lanes].clone()
    got = torch.empty(lanes, dtype=torch.int32)
    module["main"](x, got)
    assert torch.equal(got, x.view(torch.int32))


@pytest.mark.parametrize(
    "target",
    [
        "llvm -mcpu=nehalem",
        "llvm -mcpu=haswell",
        "llvm -mtriple=aarch64-linux-gnu -mcpu=cortex-a53",
    ],
)
def test_conversions_call_nothing(dtype, target, tmp_path):
    data = te.placeholder([te.var("n", "int64"), 37], "float64")
    rounded = te.compute(data.shape, lambda i, j: data[i, j].astype(dtype) * tirx.const(3, dtype))
    wide = te.compute(data.shape, lambda i, j: rounded[i, j].astype("float64"))
    path = str(tmp_path / "kernel.o")
    schedules.build([data, rounded, wide], target).module.write_to_file(path)
    listing = subprocess.check_output(["readelf", "--relocs", "--wide", path], text=True)
    assert "TVM" in listing
    assert not [word for word in listing.split() if word.startswith(("__trunc", "__ext", "__gnu"))]
