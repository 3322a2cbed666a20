"""Each kind of CPU has its own aims."""

import pytest

from benchmarks import cpu
from benchmarks.narrow import targets

VNNI = ["avx512_vnni", "avx512_bf16"]


@pytest.mark.parametrize("spec", ["torchvision:resnet50", "timm:resnet50.a1_in1k"])
@pytest.mark.parametrize(
    ("flags", "is_amd", "bfloat16", "int8", "over_float32"),
    [
        (VNNI, True, 1.25, 1.1, 1),
        ([*VNNI, "amx_tile", "amx_bf16"], False, 1.05, 1.05, 1),
        (["avx_vnni"], False, None, 1.1, 1),
        (["avx2"], True, None, 1.05, 1.4),
        (["avx512f"], False, None, 1.05, 1),
    ],
)
def test_resnet50s_aims(monkeypatch, spec, flags, is_amd, bfloat16, int8, over_float32):
    monkeypatch.setattr(cpu, "flags", lambda: flags)
    monkeypatch.setattr(cpu, "is_amd", lambda: is_amd)
    assert targets.over_peers(spec, "bfloat16") == bfloat16
    assert targets.over_peers(spec, "int8") == int8
    assert targets.over_float32(spec, "bfloat16") == over_float32
    assert targets.over_float32(spec, "int8") == 1


def test_another_network_only_must_not_lose_to_float32():
    assert targets.over_peers("timm:convnext_tiny", "int8") is None
    assert targets.over_float32("timm:convnext_tiny", "bfloat16") == 1
