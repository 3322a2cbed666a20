import math

import pytest
import torch
from torch import nn

import relay_frontend as relay
from relay_frontend.op import elementwise
from relay_frontend.pytorch import verify as verifying
from relay_frontend.pytorch.seeding import seeded

X = torch.linspace(-2, 2, 24).view(3, 8)


def network():
    layers = nn.Linear(8, 8), nn.ReLU(inplace=True), nn.Tanh(), nn.Linear(8, 4), nn.Sigmoid()
    return seeded(lambda: nn.Sequential(*layers))


def wrong_tanh(inputs, _):
    return elementwise.elementwise(inputs[0], function="sin", dtype="float32")


def test_a_right_model_is_ok():
    report = relay.verify(network(), (X.numpy(),))
    assert report.ok
    assert "matches PyTorch" in str(report)


def test_a_fault_in_mid_graph_is_named():
    report = relay.verify(network(), (X,), custom_convert_map={"aten::tanh": wrong_tanh})
    assert not report.ok
    assert "first operator to disagree is aten.tanh (in 2)" in str(report)


def test_a_fault_that_shows_only_when_fused_is_found(monkeypatch):
    import_program = verifying.import_program

    def faulty_unless_relu_is_returned(captured, _, outputs):
        returned = outputs and any("relu" in node.name for node in outputs.nodes.values())
        return import_program(captured, None if returned else {"aten::tanh": wrong_tanh}, outputs)

    monkeypatch.setattr(verifying, "import_program", faulty_unless_relu_is_returned)
    report = str(relay.verify(network(), (X,)))
    assert "aten.tanh (in 2)" in report
    assert "only when it is fused" in report


def detect(x):
    scores = x[:, 0].tanh()
    return [{"boxes": x[:, :4] * 50, "labels": x[:, 4].long(), "scores": scores}], x + 1


def test_detections_are_compared_as_sets(monkeypatch):
    build = verifying.build

    def reordering(*args, **options):
        model = build(*args, **options)

        def run(x):
            (found,), other = model(x)
            return [{key: value.flip(0) for key, value in found.items()}], other

        return run

    monkeypatch.setattr(verifying, "build", reordering)
    report = relay.verify(detect, (X,))
    assert report.ok and list(report.errors) == ["output_1"]
    assert "image 0: 100% of the detections agree (limit 95%); PyTorch has 3" in str(report)


def test_wrong_detections_are_traced_to_their_operator():
    report = relay.verify(detect, (X,), custom_convert_map={"aten::tanh": wrong_tanh})
    assert not report.ok
    assert "first operator to disagree is aten.tanh" in str(report)


@pytest.mark.parametrize(
    ("ours", "theirs", "error"),
    [
        ([1.0, math.nan, math.inf], [2.0, math.nan, math.inf], 0.5),
        ([1.0, math.nan], [1.0, 2.0], math.inf),
        ([1.0, 2.0], [1.0, math.nan], math.inf),
        ([math.inf], [-math.inf], math.inf),
        ([1e-9], [0.0], math.inf),
        ([1000001], [1000000], math.inf),
        ([[1.0]], [1.0], math.inf),
        ([], [], 0),
    ],
)
def test_relative_error(ours, theirs, error):
    assert verifying.relative_error(ours, theirs) == error
