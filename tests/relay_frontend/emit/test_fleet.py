"""One file for several CPUs, and what `inspect` says of it."""

import json
import platform

import pytest
import torch
from torch import nn

import relay_frontend as relay
from relay_frontend.cli import main
from relay_frontend.runtime.execution import native
from relay_frontend.runtime.model import runner_of
from schedules.host import cpu_features

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="its targets are x86-64's")

CPUS = ["nehalem", "znver4", "haswell", "broadwell"]
MODULE, X = nn.Sequential(nn.Linear(256, 256), nn.ReLU()).eval(), torch.randn(8, 256)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("fleet") / "m.tvm"
    relay.compile(MODULE, (X,), [f"llvm -mcpu={cpu}" for cpu in CPUS]).save(path)
    return path


@pytest.mark.parametrize(
    ("lacking", "cpu"), [({"avx512f"}, "haswell"), ({"avx512f", "avx2"}, "nehalem")]
)
def test_it_takes_the_best_that_the_cpu_has_and_keeps_the_rest(
    path, tmp_path, monkeypatch, lacking, cpu
):
    monkeypatch.setattr(cpu_features, "lacking", lambda: lacking)
    model = relay.load(path)
    assert runner_of(model).variant.machine.cpu == cpu
    torch.testing.assert_close(model(X), MODULE(X))
    model.save(tmp_path / "again")
    assert (tmp_path / "again").read_bytes() == path.read_bytes()


def test_with_none_that_fits_the_least_is_named(path, monkeypatch):
    monkeypatch.setattr(cpu_features, "lacking", lambda: {"sse4.2"})
    with pytest.raises(ValueError, match=r"compiled for nehalem, and this CPU lacks sse4\.2"):
        relay.load(path)


def test_inspect_loads_no_code_and_shows_that_weights_are_shared(path, monkeypatch, capsys):
    monkeypatch.setattr(native, "NativeLibrary", lambda _: pytest.fail("code was loaded"))
    assert main(["inspect", str(path), "--json"]) == 0
    facts = json.loads(capsys.readouterr().out)
    assert [t["cpu"] for t in facts["targets"]] == ["znver4", "haswell", "broadwell", "nehalem"]
    assert facts["inputs"] == [{"name": "input", "shape": [8, 256], "dtype": "float32"}]
    assert 1 <= facts["bytes"]["weights"] / (4 * 256 * 256) < len(CPUS) - 0.5
    assert main(["inspect", str(path)]) == 0
    assert "llvm: nehalem (x86_64); 1 kernels; can run here" in capsys.readouterr().out


def test_calibration_is_read_once_for_all_targets():
    samples = (torch.randn(8, 256) for _ in range(3))
    targets = ["llvm -mcpu=haswell", "llvm -mcpu=cascadelake"]
    model = relay.compile(MODULE, (X,), targets, precision="int8", calibration=samples)
    assert all(0 < one.precision.error < 0.1 for one in runner_of(model).artifact.variants)


@pytest.mark.parametrize(
    ("other", "message"),
    [("llvm -mtriple=aarch64-linux-gnu", "one architecture"), ("cuda", "CPUs and GPUs")],
)
def test_targets_that_cannot_share_a_file(other, message):
    with pytest.raises(ValueError, match=message):
        relay.compile(MODULE, (X,), ["llvm", other])
