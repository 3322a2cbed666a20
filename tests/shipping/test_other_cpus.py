"""Code for another CPU is built here, is right there, and is refused wherever it cannot run."""

import platform
import re
import subprocess
import zipfile
from unittest import mock

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import torchvision
import tvm
from torch import nn
from tvm import te

import relay_frontend as relay
import schedules
import topi_ext
from relay_frontend import autotvm
from schedules import targets
from schedules.host import cpu_features
from schedules.tuning.measuring.stations import Remote
from tests.helpers import assert_close, assert_matches_torch, kernels_of
from tests.shipping.emulation import (
    AARCH64_ROOT,
    needs_aarch64,
    needs_aarch64_linker,
    needs_x86,
    python_on_aarch64,
    python_on_x86,
    rpc_server_on_x86,
)

AARCH64 = "llvm -mtriple=aarch64-linux-gnu -num-cores=2"
IS_X86 = platform.machine() == "x86_64"


class Kernels(nn.Module):
    """One of each kind of kernel, at sizes that leave a ragged tile."""

    def __init__(self):
        super().__init__()
        self.stem, self.winograd = nn.Conv2d(3, 32, 5, 2, 2), nn.Conv2d(32, 48, 3, padding=1)
        self.depthwise, self.linear = nn.Conv2d(32, 32, 3, 2, 1, groups=32), nn.Linear(20, 37)

    def forward(self, image, tokens, boxes, scores):
        features, wide = self.stem(image).relu(), tokens * 9
        return (
            features,
            self.winograd(features),
            self.depthwise(features),
            self.linear(F.layer_norm(tokens, [20])).softmax(-1),
            F.scaled_dot_product_attention(tokens, tokens, tokens),
            torchvision.ops.roi_align(features, F.pad(boxes, (1, 0)), 3, 0.5, aligned=True),
            torchvision.ops.nms(boxes, scores, 0.3),
            tokens.exp(),
            tokens.erf(),
            wide.tanh() + wide.sin() + wide.abs().log() + wide.floor() + wide.long() // 3,
        )

    @staticmethod
    def examples():
        corners = torch.rand(40, 2) * 30
        boxes = torch.cat([corners, corners + 5 + torch.rand(40, 2) * 20], 1)
        return torch.randn(1, 3, 58, 54), torch.randn(1, 2, 19, 20), boxes, torch.rand(40)


def saved(module, inputs, target, path, **options):
    """Compile for `run_each`."""
    model = relay.compile(module, inputs, target, **options)
    model.save(path)
    np.savez(f"{path}.npz", **{info.name: x for info, x in zip(model.inputs, inputs, strict=True)})
    return model


def assert_ran_right(module, inputs, path):
    with np.load(f"{path}.out.npz") as outputs, torch.no_grad():
        wanted = torch.utils._pytree.tree_leaves(module(*inputs))
        assert_close([outputs[name] for name in outputs.files], wanted)


def run_each(python, cpu, *paths):
    return python(cpu, "-m", "tests.shipping.run_each", *paths).splitlines()


def symbols_of(*libraries):
    return subprocess.check_output(["readelf", "-W", "--dyn-syms", *libraries], text=True)


def needed_symbols(path):
    library = path.with_suffix(".so")
    library.write_bytes(zipfile.ZipFile(path).read("library.so"))
    return set(re.findall(r"GLOBAL +DEFAULT +UND (\S+)", symbols_of(library)))


@needs_aarch64
@needs_aarch64_linker
def test_neon_values_on_the_oldest_aarch64(tmp_path):
    module, inputs, small = Kernels().eval(), Kernels.examples(), (torch.randn(9),)
    paths = [tmp_path / name for name in ("generic", "newer")]
    model = saved(module, inputs, f"{AARCH64} -mcpu=generic", paths[0])
    saved(torch.relu, small, f"{AARCH64} -mcpu=neoverse-v1", paths[1])
    ran, refused = run_each(python_on_aarch64, "cortex-a53", *paths)
    assert ran == "ran" and re.search(r"neoverse-v1, and this CPU lacks .*lse.*sve", refused)
    assert_ran_right(module, inputs, paths[0])
    assert any("winograd" in kernel for kernel in kernels_of(model))
    glibc = [next(AARCH64_ROOT.glob(f"lib/*/{name}")) for name in ("libc.so.6", "libm.so.6")]
    oldest = re.findall(r"\d (\w+)@@?GLIBC_2\.17\b", symbols_of(*glibc))
    assert {"sinf", "malloc"} <= needed_symbols(paths[0]) <= set(oldest)


@needs_x86
def test_an_older_x86_runs_what_it_can_and_refuses_the_rest(tmp_path):
    module, inputs = nn.Linear(20, 37), (torch.randn(19, 20),)
    paths = [tmp_path / cpu for cpu in ("x86-64", "core-avx2", "skylake-avx512")]
    for path in paths:
        saved(module, inputs, f"llvm -mcpu={path.name}", path)
    baseline, avx2, avx512 = run_each(python_on_x86, "Nehalem", *paths)
    assert baseline == "ran" and "lacks avx, avx2," in avx2 and "avx512f" in avx512
    assert_ran_right(module, inputs, paths[0])
    avx2, avx512 = run_each(python_on_x86, "Haswell", *paths[1:])
    assert avx2 == "ran" and "lacks avx512bw," in avx512
    assert_ran_right(module, inputs, paths[1])


@pytest.fixture
def hidden(monkeypatch):
    """A feature that this CPU has, and now seems not to."""
    here, lacking = targets.parse_target("llvm"), cpu_features.lacking()
    features = targets.features_of(here)
    feature = next((name for name in ("avx512f", "avx2", "dotprod") if name in features), None)
    if feature is None:
        pytest.skip("this CPU has nothing to hide")
    monkeypatch.setattr(cpu_features, "lacking", lambda: lacking | {feature})
    return feature, here


def test_plain_llvm_leaves_out_what_a_virtual_machine_hides(hidden):
    feature, whole = hidden
    assert feature not in targets.features_of(targets.parse_target("llvm"))
    assert feature in targets.features_of(targets.parse_target(whole))


def test_nothing_runs_foreign_code(hidden, tmp_path):
    feature, foreign = hidden
    model, x = relay.compile(nn.Linear(4, 4), (torch.ones(2, 4),), foreign), np.ones((2, 4), "f")
    image = te.placeholder((1, 1, 4, 4))
    args = [image, topi_ext.im2col(image, 3)]
    for call in (model, model.profile, lambda x: schedules.build(args, foreign)(x, x)):
        with pytest.raises(ValueError, match=f"lacks {feature}"):
            call(x)
    with pytest.raises(ValueError, match="cannot run code for"):
        autotvm.tune(autotvm.task.create(args, foreign), 1, tmp_path / "log")


@pytest.mark.parametrize("name", ["generic", *["athlon-xp", "k8"] * IS_X86])
def test_plain_llvm_goes_by_features_whatever_the_cpu_is_called(monkeypatch, name):
    checked = cpu_features.CHECKED[platform.machine()]
    monkeypatch.setattr(targets.codegen, "llvm_get_system_cpu", lambda: name)
    features = targets.features_of(targets.parse_target("llvm"))
    assert checked.intersection(features) == checked - cpu_features.lacking()
    assert_matches_torch(nn.Linear(20, 37), torch.randn(19, 20))


@needs_x86
@needs_aarch64_linker
def test_an_rpc_server_is_judged_by_its_features_and_not_its_name():
    station = object.__new__(Remote)
    station._loaded = {}
    with rpc_server_on_x86("Haswell,-bmi2") as station._session:
        station._require_fits(targets.parse_target("llvm -mcpu=haswell -mattr=-bmi2"))
        for target, refusal in [
            ("llvm -mcpu=haswell", r"lacks bmi2: .* -mattr=-bmi2$"),
            ("llvm -mcpu=skylake-avx512 -mattr=-bmi2", "lacks avx512bw, "),
            (AARCH64, r"target is aarch64 .* -mtriple"),
        ]:
            with pytest.raises(ValueError, match=refusal):
                station._require_fits(targets.parse_target(target))
        station._loaded.clear()


def test_an_rpc_server_is_sent_each_library_once():
    station = object.__new__(Remote)
    station._session, station._loaded = mock.Mock(), {}
    for library in (b"one", b"two", b"one"):
        station.load(library)
    assert station._session.upload.call_count == 2


@pytest.mark.skipif(not IS_X86, reason="asks for x86's features")
def test_the_cpu_says_what_llvm_finds():
    found = tvm.get_global_func("tvm.codegen.llvm.GetHostCPUFeatures")()
    checked = cpu_features.CHECKED["x86_64"]
    assert checked - cpu_features.lacking() == {name for name in checked if found.get(name)}


@needs_aarch64
@needs_aarch64_linker
def test_narrow_instructions_on_aarch64(tmp_path):
    """Each gives the error that its stand-in promised here."""
    torch.manual_seed(0)
    layers = nn.Conv2d(16, 42, 3, padding=1), nn.ReLU(), nn.Conv2d(42, 35, 1)
    module, x = nn.Sequential(*layers).requires_grad_(False), torch.randn(1, 16, 13, 11)
    builds = {
        "sdot": ("-mcpu=neoverse-n1", "int8"),
        "smmla": ("-mcpu=neoverse-n1 -mattr=+i8mm", "int8"),
        "bfmmla": ("-mcpu=neoverse-n1 -mattr=+bf16", "bfloat16"),
    }
    promised = {}
    for name, (cpu, precision) in builds.items():
        options = dict(precision=precision, calibration=[x], winograd=False)
        model = saved(module, (x,), f"{AARCH64} {cpu}", tmp_path / name, **options)
        assert {layer.arithmetic for layer in model.precision.layers} == {precision}
        promised[tmp_path / name] = model.precision.error
    assert run_each(python_on_aarch64, "max", *promised) == ["ran"] * 3
    want = module(x).numpy()
    for path, error in promised.items():
        (got,) = np.load(f"{path}.out.npz").values()
        assert np.linalg.norm(got - want) / np.linalg.norm(want) == pytest.approx(error, rel=0.01)
        assert 0 < error < 0.03
