"""Real models through the real nvcc, with no GPU."""

import math
import re
import shutil
import zipfile

import pytest
import torch
import torchvision

import relay_frontend as relay
from relay_frontend.pytorch.sources import load_source
from relay_frontend.runtime.model import runner_of
from relay_frontend.transform import plan_kernels
from schedules.cuda import nvcc
from schedules.targets import parse_target

pytestmark = [
    pytest.mark.filterwarnings("ignore:.*seeded random weights"),
    pytest.mark.skipif(not shutil.which("nvcc"), reason="nvcc is not on PATH"),
]

DEMO = "relay_frontend.pytorch.demo:model"
MODELS = ["torchvision:resnet18", "torchvision:resnet50", "torchvision:mobilenet_v2", DEMO]


@pytest.fixture
def reports(monkeypatch):
    """What nvcc says of each module that it compiles."""
    found = []

    def fatbin(source, target):
        binary, report = nvcc.run_nvcc(source, target)
        found.append(report)
        return binary

    monkeypatch.setattr(nvcc, "fatbin", fatbin)
    return found


@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
@pytest.mark.parametrize("spec", MODELS)
def test_models_compile_with_no_spill_and_every_product_on_the_core(
    spec, arch, reports, monkeypatch, tmp_path
):
    plans, plan = [], plan_kernels.plan

    def recording(workload, options):
        plans.append((workload, options.target.kind.name, plan(workload, options)))
        return plans[-1][-1]

    monkeypatch.setattr(plan_kernels, "plan", recording)
    source = load_source(spec)
    relay.compile(source.module, source.examples(None)[0], f"cuda -arch={arch}").save(
        tmp_path / "m.tvm"
    )

    usage = re.findall(r"(\d+) bytes stack frame, (\d+) bytes spill stores", "".join(reports))
    assert len(usage) > 5 and set(usage) == {("0", "0")}
    layers = [p for w, kind, p in plans if kind == "cuda" and re.search("conv2d|linear", w.name)]
    assert layers and all(layer.rules[-1] in ("product", "warps") for layer in layers)
    library = zipfile.ZipFile(tmp_path / "m.tvm").read("library.so")
    assert f".target {arch}".encode() in library and b"__global__" not in library
    assert library.count(b"\x7fELF") == 1 + len(reports)  # itself, and a cubin for each module


@pytest.mark.parametrize(("flag", "is_fast"), [("", False), ("-fast-math", True)])
def test_fast_math_is_off_unless_asked_for(flag, is_fast):
    x = torch.rand(100)
    library = runner_of(
        relay.compile(torch.div, (x, x + 1), f"cuda -arch=sm_80 {flag}")
    ).artifact.library
    assert (b"div.approx" in library) == is_fast and (b"div.rn.f32" in library) != is_fast


def test_targets():
    assert parse_target(parse_target("cuda -arch=sm_90 -fast-math")).keys[-1] == "fast-math"
    with pytest.raises(ValueError, match="unknown GPU architecture 'sm_91'"):
        parse_target("cuda -arch=sm_91")
    with pytest.raises(ValueError, match=r"unknown GPU architecture 'sm_80a'.* sm_88, .* sm_90a, "):
        parse_target("cuda -arch=sm_80a")
    assert parse_target("cuda -arch=sm_88").attrs["arch"] == "sm_88"


def test_one_file_has_a_cubin_and_ptx_for_each_target(reports):
    targets = ["cuda -arch=sm_90", "cuda -arch=sm_80"]
    artifact = runner_of(relay.compile(torch.relu, (torch.rand(9),), targets)).artifact
    assert (artifact.machine.gpu, artifact.machine.later_gpus) == ("sm_80", ("sm_90",))
    assert re.fullmatch(r"\d+\.\d+", artifact.machine.toolkit)
    assert artifact.library.count(b"\x7fELF") == 1 + 2 * len(reports)
    assert b".target sm_80" in artifact.library and b".target sm_90" in artifact.library


def test_a_missing_nvcc_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CUDA_PATH", str(tmp_path))
    with pytest.raises(RuntimeError, match="needs nvcc"):
        nvcc.find_nvcc()


@pytest.mark.parametrize(("name", "precision"), [("resnet50", "int8"), ("vit_b_32", "high")])
def test_narrow_models_compile_with_no_spill(name, precision, reports):
    module, x = torchvision.models.get_model(name).eval(), torch.rand(8, 3, 224, 224)
    options = dict(precision=precision, calibration=[x], max_error=math.inf)
    model = relay.compile(module, (x,), "cuda -arch=sm_90", **options)
    usage = re.findall(r"(\d+) bytes stack frame, (\d+) bytes spill stores", "".join(reports))
    assert len(usage) > 5 and set(usage) == {("0", "0")}
    assert "float32" not in {layer.arithmetic for layer in model.precision.layers}
    assert b"mma.sync.aligned" in runner_of(model).artifact.library
