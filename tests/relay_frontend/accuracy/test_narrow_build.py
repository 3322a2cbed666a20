"""Builds at a narrow precision, of models so small that each takes about a second."""

import dataclasses
import logging
import math
import pickle
import weakref
from collections import OrderedDict

import numpy as np
import pytest
import torch
from torch import nn

import relay_frontend as relay
from relay_frontend import autotvm
from relay_frontend.runtime.model import runner_of

WIDTH = 64
GENERATOR = torch.Generator().manual_seed(0)
SAMPLES = [torch.randn(96, WIDTH, generator=GENERATOR) for _ in range(3)]
X = SAMPLES[0]
OTHER_MACHINE = "llvm -mtriple=aarch64-linux-gnu -mcpu=neoverse-v1"


def network():
    """The middle layer takes a large offset out of its data, so int8 ruins it."""
    torch.manual_seed(0)
    names = ("stem", "weak", "head")
    net = nn.Sequential(OrderedDict((name, nn.Linear(WIDTH, WIDTH)) for name in names))
    with torch.no_grad():
        net.stem.bias += 200
        net.weak.bias -= 200 * net.weak.weight.sum(1)
    return net.eval().requires_grad_(False)


def measured(model, module, samples=SAMPLES):
    got, want = (torch.cat([side(x) for x in samples]) for side in (model, module))
    return float((got - want).norm() / want.norm())


def precisions(model):
    return {layer.name: layer.precision for layer in model.precision.layers}


@pytest.fixture(scope="module")
def imported():
    return relay.frontend.from_pytorch(network(), [("x", X.shape)])


def build(imported, target="llvm", **options):
    return relay.build(imported[0], target, imported[1], **options)


@pytest.fixture(scope="module")
def widened():
    return relay.compile(network(), (X,), precision="int8", calibration=iter(SAMPLES))


def test_only_the_sensitive_layer_is_widened(widened):
    found = precisions(widened)
    assert found["stem"] == found["head"] == "int8" != found["weak"]
    assert widened.precision.error == pytest.approx(measured(widened, network()), rel=0.02)
    assert 1e-3 < widened.precision.error <= 0.1
    (row,) = (line for line in str(widened.precision).splitlines() if "widened from int8" in line)
    assert row.startswith("weak ")


def test_with_no_limit_the_error_is_still_measured_and_printed(imported, capsys, caplog, tmp_path):
    alive = []

    def samples():
        for x in SAMPLES * 3:
            assert sum(ref() is not None for ref in alive) <= 1
            alive.append(weakref.ref(array := x.numpy().copy()))
            yield (array,)

    with caplog.at_level(logging.DEBUG, "topi_ext"):
        model = build(
            imported, precision="int8", calibration=samples(), max_error=math.inf, dump_ir=tmp_path
        )
    error = model.precision.error
    assert error == pytest.approx(measured(model, network()), rel=0.02) and error > 0.1
    assert f"3 in int8; error {error:.2g} on 9 samples (no limit)" in capsys.readouterr().err
    assert ("calibrating", 9, 9) in [getattr(record, "progress", None) for record in caplog.records]
    assert "to_steps" in (tmp_path / "3-precision.txt").read_text()


def test_a_limit_that_nothing_else_meets_ends_in_float32(imported, capsys):
    model = build(imported, precision="int8", calibration=SAMPLES, max_error=0)
    assert {layer.arithmetic for layer in model.precision.layers} == {"float32"}
    assert model.precision.error == 0 and measured(model, network()) < 1e-3
    assert "widened stem to float32, weak to float32, head to float32" in capsys.readouterr().err


def test_the_table_is_saved(widened, tmp_path):
    widened.save(tmp_path / "model.tvm")
    for again in (relay.load(tmp_path / "model.tvm"), pickle.loads(pickle.dumps(widened))):
        assert str(again.precision) == str(widened.precision)
        assert again.precision.error == widened.precision.error
        assert torch.equal(again(X), widened(X))


def test_the_table_given_back_gives_the_same_kernels_to_tune(widened, imported):
    options = dict(precision=widened.precision, calibration=iter(SAMPLES), max_error=math.inf)
    tasks = autotvm.task.extract_from_program(imported[0], "llvm", imported[1], **options)
    built = {kernel.operator for kernel in runner_of(widened).artifact.kernels}
    assert {task.workload.name for task in tasks} == built
    assert all(task.options.precision.calibration is None for task in tasks)


class Sharing(nn.Module):
    def __init__(self):
        super().__init__()
        self.twice = nn.Linear(WIDTH, WIDTH)
        self.weight = nn.Parameter(torch.randn(WIDTH, WIDTH))

    def forward(self, x):
        return nn.functional.linear(self.twice(self.twice(x)), self.weight)


def test_layers_that_share_a_name_or_have_none():
    edited = {"": "bfloat16", "twice.#2": "high", "#1": "float32"}
    model = relay.compile(Sharing().eval(), (X,), precision=edited)
    assert precisions(model) == {"twice.#1": "bfloat16", "twice.#2": "high", "#1": "float32"}
    assert model.precision.layers[2].arithmetic == "float32"
    assert model.precision.error < 0.03 and "on the example" in str(model.precision)
    changed = model.precision | {"twice": "float32"}
    assert changed == {"": "bfloat16", "#1": "float32", "twice": "float32"}


def test_a_bare_module_has_no_error_and_keeps_its_own_rounding(imported, capsys):
    mod, params = imported[0].clone(), imported[1]
    mod["main"] = mod["main"].with_attr("rounding", '{"stem": "bfloat16", "head": "float16"}')
    model = relay.build(mod, "llvm", params, precision={"head": "float32"})
    assert precisions(model) == {"stem": "bfloat16", "weak": "float32", "head": "float32"}
    assert model.precision.error is None and "not measured" in capsys.readouterr().err


def test_another_machines_error_is_measured_here(imported):
    options = dict(precision={"head": "int8"}, calibration=SAMPLES)
    model = build(imported, OTHER_MACHINE, **options)
    assert runner_of(model).artifact.machine.architecture == "aarch64"
    assert model.precision.layers[2].arithmetic == "int8" and 3e-3 < model.precision.error < 0.03


def test_an_old_gpu_has_only_float32(imported):
    options = dict(precision="int8", calibration=SAMPLES)
    tasks = autotvm.task.extract_from_program(
        imported[0], "cuda -arch=sm_75", imported[1], **options
    )
    assert {task.workload.name for task in tasks} == {"linear"}


class Finder(nn.Module):
    """Takes a list of images of any height, and may find nothing for its layer to read."""

    def __init__(self):
        super().__init__()
        self.boxes = nn.Linear(WIDTH, WIDTH)

    def forward(self, images):
        rows = images[0][images[0][:, 0] > 0]
        boxes = self.boxes(rows)[:, :4] + torch.tensor([0.0, 0, 20, 20])
        return [dict(boxes=boxes, scores=rows[:, 0], labels=(rows[:, 1] > 0).long())]


def test_a_detector_with_lists_symbolic_sizes_and_nothing_found():
    nothing = -X[:7].abs()
    samples = [([nothing],), [SAMPLES[1][:50]], SAMPLES[2], {"images": [X]}]
    sizes = ([{0: torch.export.Dim("height")}],)
    module = Finder().eval()
    model = relay.compile(module, ([X],), "llvm", sizes, precision="int8", calibration=samples)
    assert model.precision.layers[0].arithmetic == "int8" and model.precision.error == 0
    assert (model([X])[0]["boxes"] - module([X])[0]["boxes"]).abs().max() < 0.05
    assert model([nothing])[0]["boxes"].shape == (0, 4)


def test_constant_data_warns_and_builds(imported):
    with pytest.warns(UserWarning, match="calibration data is constant"):
        model = build(imported, precision={"stem": "int8"}, calibration=[torch.zeros_like(X)])
    assert model(X).isfinite().all()


@pytest.mark.parametrize(
    ("options", "kind", "message"),
    [
        (dict(precision="bfloat"), ValueError, "unknown precision 'bfloat'.*mean 'bfloat16'"),
        (dict(precision={"head": "int4"}), ValueError, "unknown precision 'int4' for 'head'"),
        (dict(precision=torch.bfloat16), TypeError, "precision is a string"),
        (dict(precision={"haed": "float32"}), ValueError, "'haed', which.*did you mean 'head'"),
        (dict(precision={"he": "high"}), ValueError, "'he', which the model lacks"),
        (dict(calibration=None), ValueError, "int8 needs calibration"),
        (dict(calibration="photographs/"), TypeError, "iterable of samples.*not str"),
        (dict(calibration=iter(())), ValueError, "calibration has no samples"),
        (dict(calibration=[X, X[:5]]), ValueError, r"sample 1: .*\(96, 64\), got \(5, 64\)"),
        (dict(calibration=[X.double()]), TypeError, "sample 0: .*float32, got float64"),
        (dict(calibration=[(X, 3)]), TypeError, "sample 0: the model takes 1 input"),
        (dict(calibration=[("a",)]), TypeError, "sample 0: input 'x' must be a tensor, got a str"),
        (dict(calibration=[X, X * np.nan]), ValueError, "sample 1: input 'x' holds NaN"),
        (dict(calibration=[X, X / 0]), ValueError, "sample 1: .*the layer 'stem' holds NaN, inf"),
        (dict(max_error=math.nan), ValueError, "max_error must be at least 0, not nan"),
        (dict(max_error="1%"), TypeError, "max_error is a number"),
    ],
)
def test_bad_requests(imported, options, kind, message):
    with pytest.raises(kind, match=message):
        build(imported, **dict(precision="int8", calibration=SAMPLES) | options)


def test_verify_has_a_limit_for_each_precision():
    module, options = network()[:2], dict(precision="int8", calibration=SAMPLES)
    report = relay.verify(module, (X,), **options, max_error=math.inf)
    assert not report.ok and "it does in float32, so the narrow layers round" in str(report)
    assert "(limit 0.2)" in str(report)
    assert dataclasses.replace(report, errors={"output": 0.19}).ok


def test_torch_compile_builds_again_when_weights_change():
    torch._dynamo.reset()
    module, image = nn.Conv2d(WIDTH, WIDTH, 5), torch.randn(1, WIDTH, 16, 16)
    fast = torch.compile(module, backend="topi_ext", options={"precision": "bfloat16"})
    with torch.no_grad():
        for _ in range(2):
            assert 1e-5 < measured(fast, module, [image]) < 0.01
            module.weight.data.neg_()
    with pytest.raises(RuntimeError, match="narrow precision is for inference"):
        fast(image)


@pytest.mark.parametrize("dynamic", [False, True])
def test_torch_compile_calibrates_and_names_layers(dynamic, capsys):
    torch._dynamo.reset()
    samples = [SAMPLES[1][:50], (SAMPLES[2],)] if dynamic else SAMPLES
    options = dict(precision={"": "int8", "head": "float32"}, calibration=samples)
    fast = torch.compile(network(), backend="topi_ext", dynamic=dynamic, options=options)
    assert 1e-3 < measured(fast, network(), [X]) < 0.1
    printed = capsys.readouterr().err
    assert "1 in int8" in printed and "widened weak to" in printed


def test_torch_compile_refuses_what_needs_a_whole_model():
    def in_pieces(x):
        x = x.cos()
        torch._dynamo.graph_break()
        return x.sin()

    torch._dynamo.reset()
    options = dict(precision="int8", calibration=SAMPLES)
    with pytest.raises(RuntimeError, match="need the whole model as one graph"):
        torch.compile(in_pieces, backend="topi_ext", options=options)(X)
    module = network()
    with pytest.raises(ValueError, match="a model of one tensor, not of 2"):
        torch.compile(lambda x, y: module(x) + y, backend="topi_ext", options=options)(X, X + 1)
    with pytest.raises(RuntimeError, match="give it as a list"):
        once = options | dict(calibration=iter(SAMPLES))
        torch.compile(torch.cos, backend="topi_ext", options=once)(X)


def test_torch_compile_notices_a_graph_that_gets_other_data():
    torch._dynamo.reset()
    layer, scaled = network().head, torch.compiler.disable(lambda x: x * 50)
    options = dict(precision="int8", calibration=SAMPLES)
    with pytest.raises(ValueError, match="calibration is unlike what the captured graph is given"):
        torch.compile(lambda x: layer(scaled(x)), backend="topi_ext", options=options)(X)


def test_a_comparison_never_reads_the_rounded_copy_of_a_layers_data():
    layer = network().head

    def function(x):
        shares = (x * 3).softmax(1)
        return layer(shares), shares.T * 2 > 0.002

    model = relay.compile(function, (X,), precision="int8", calibration=SAMPLES)
    assert model.precision.layers[0].arithmetic == "int8"
    assert torch.equal(model(X)[1], function(X)[1])


def test_a_model_that_is_all_bfloat16_gives_its_layers_that_precision():
    model = relay.compile(network()[2:].bfloat16(), (X.bfloat16(),))
    assert [layer.asked for layer in model.precision.layers] == ["bfloat16"]


def test_a_blank_photograph_is_constant_data():
    blank = torch.tensor([-2.1, -2.0, -1.8]).view(1, 3, 1, 1).expand(1, 3, 4, 4)
    with pytest.warns(UserWarning, match="calibration data is constant"):
        relay.compile(torch.relu, (blank,), precision="int8", calibration=[blank])
