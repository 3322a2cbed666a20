"""A CPU model reads its caller's arrays where they lie."""

import platform
import tracemalloc

import pytest
import torch
import torch.nn.functional as F

import relay_frontend as relay
from relay_frontend.runtime import arrays
from tests.helpers import assert_close

# SSE's arithmetic faults on memory that is not aligned, where AVX's does not.
TARGETS = ["llvm", *["llvm -mcpu=nehalem"] * (platform.machine() == "x86_64")]


def shifted(x):
    array = arrays.empty((x.numel() + 1,), "float32")[1:].reshape(x.shape)
    array[...] = x.numpy()
    return array


@pytest.mark.parametrize("target", TARGETS)
def test_an_array_at_any_address_is_not_copied(target, tmp_path):
    weight = torch.randn(64, 64)

    def function(a, b):
        return a[:8] + b, a.sum(-1), b.T.contiguous(), F.linear(b, weight) + b, b.softmax(-1)

    args = torch.randn(4096, 64), torch.randn(8, 64)
    relay.compile(function, args, target).save(tmp_path / "model.tvm")
    model, given = relay.load(tmp_path / "model.tvm"), list(map(shifted, args))
    tracemalloc.start()
    results = model(*given)
    _, most = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert most < given[0].nbytes / 2
    for got, want in zip(results, function(*args), strict=True):
        assert_close(got, want)
