import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import relay_frontend as relay
from relay_frontend.op import elementwise
from relay_frontend.pytorch.seeding import seeded
from relay_frontend.pytorch.verify import compare as verifying
from tests.helpers import assert_close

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

    def faulty_unless_relu_is_returned(captured, _, outputs=None):
        returned = outputs and any("relu" in node.name for node in outputs.nodes.values())
        return import_program(captured, None if returned else {"aten::tanh": wrong_tanh}, outputs)

    monkeypatch.setattr(verifying, "import_program", faulty_unless_relu_is_returned)
    report = str(relay.verify(network(), (X,)))
    assert "aten.tanh (in 2)" in report
    assert "only when it is fused" in report


def verified(monkeypatch, function, inputs, spoil):
    """The report on a compiler whose model gives `spoil` of PyTorch's result."""
    monkeypatch.setattr(verifying, "import_program", lambda *_: (None, None))
    monkeypatch.setattr(verifying, "_build", lambda *_, **__: lambda *x: spoil(function(*x)))
    monkeypatch.setattr(verifying, "norm_limit", lambda *_: None)
    monkeypatch.setattr(verifying, "_cause", lambda *_: "it was spoiled")
    return relay.verify(function, inputs)


@pytest.mark.parametrize("kept", [7, 1])
@pytest.mark.parametrize(
    "masked",
    [
        lambda x, mask: x.masked_fill(mask == 0, -1e9),
        lambda x, mask: x + (1 - mask) * -1e9,
        lambda x, mask: x + (1 - mask) * -1e5,
        lambda x, mask: x * 1e-7 + (1 - mask),
    ],
)
def test_a_value_is_judged_at_its_own_scale(monkeypatch, masked, kept):
    layer, mask = nn.Linear(8, 8), (torch.arange(8) < kept).float()
    arguments = monkeypatch, lambda x, mask: masked(layer(x), mask), (X, mask)
    assert verified(*arguments, lambda y: y * (1 + 1e-6)).ok
    assert not verified(*arguments, lambda y: torch.where(mask == 1, -y, y)).ok


def test_a_fault_beside_a_mask_is_named():
    def logits(x):
        return x.tanh().masked_fill(torch.arange(8) == 0, -1e9)

    report = relay.verify(logits, (X,), custom_convert_map={"aten::tanh": wrong_tanh})
    assert "first operator to disagree is aten.tanh" in str(report)


def test_values_that_cancel_or_lie_in_a_tail_pass():
    layer = nn.Conv2d(32, 32, 3, padding=1)

    def model(x):
        y = layer(x)
        sparse = F.interpolate(y.relu(), scale_factor=1.3, mode="bilinear")
        return y, sparse, F.gelu(y * 4 - 4) * 1000, (y * 30).log_softmax(1), 1 - (y * 30).sigmoid()

    report = relay.verify(model, (torch.randn(1, 32, 28, 28),))
    assert report.ok, report


def test_the_tests_helper_sees_past_a_mask():
    logits = X.masked_fill(torch.arange(8) > 2, -1e9)
    assert_close(logits + 1e-6, logits)
    with pytest.raises(AssertionError, match="9 of 24 values are wrong"):
        assert_close(torch.where(logits > -1e9, -logits, logits), logits)


def hundred_boxes(scores):
    corners = torch.arange(len(scores))[:, None] * 10.0 + torch.tensor([0, 0, 8, 8])
    best = scores.topk(100)
    places = best.indices[best.values > 0.25]
    return {"boxes": corners[places], "labels": places * 0, "scores": scores[places]}


def rows(*places):
    return lambda found: {key: value[list(places)] for key, value in found.items()}


def moved(found):
    return found | {"boxes": torch.cat([found["boxes"][:-1], found["boxes"][-1:] + 2])}


SCORES = torch.linspace(0.9, 0.3, 110)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (rows(*range(3, 100)), "explains the lack of PyTorch's [0, 1, 2]"),
        (rows(*range(99)), "explains the lack of PyTorch's [99]"),
        (rows(*range(100), 5), "explains our extra [100]"),
        (moved, "explains the lack of PyTorch's [99]"),
        (lambda _: hundred_boxes(SCORES * (SCORES < 0.89)), "PyTorch's [0, 1]"),
    ],
)
def test_each_box_that_differs_needs_a_reason(monkeypatch, spoil, message):
    report = verified(monkeypatch, hundred_boxes, (SCORES,), spoil)
    assert not report.ok and message in str(report)


@pytest.mark.parametrize("near", [0.25, float(SCORES[99])], ids=["the threshold", "a tie"])
@pytest.mark.parametrize("error", [3e-7, -3e-7])
def test_rounding_explains_a_box(monkeypatch, near, error):
    mine, theirs = (SCORES * ((SCORES > 0.5) | (near > 0.25)) for _ in range(2))
    mine[-1], theirs[-1] = near * (1 + error), near * (1 - error)
    report = verified(monkeypatch, hundred_boxes, (theirs,), lambda _: hundred_boxes(mine))
    assert report.ok and report.detections[0].share < 1


def test_a_box_that_rounding_only_moves_may_not_be_missing(monkeypatch):
    def unsteady(scores):
        found = hundred_boxes(scores)
        shift = (scores[:100, None] * 3 - scores[:100, None] * 2.999) * 1e5
        return found | {"boxes": found["boxes"] * 100 + shift}

    report = verified(monkeypatch, unsteady, (SCORES,), rows(*range(3, 100)))
    assert report.detections[0].missing == [0, 1, 2]


def test_boxes_from_0_to_1_are_judged_at_that_scale(monkeypatch):
    def in_shares(scores):
        found = hundred_boxes(scores)
        return found | {"boxes": found["boxes"] / 1000}

    def shifted(found):
        return found | {"boxes": found["boxes"] + 0.05}

    assert not verified(monkeypatch, in_shares, (SCORES,), shifted).ok


def detect(x):
    scores = x[:, 0].tanh()
    return [{"boxes": x[:, :4] * 50, "labels": x[:, 4].long(), "scores": scores}], x + 1


def test_detections_are_compared_as_sets(monkeypatch):
    build = verifying._build

    def reordering(*args, **options):
        model = build(*args, **options)

        def run(x):
            (found,), other = model(x)
            return [{key: value.flip(0) for key, value in found.items()}], other

        return run

    monkeypatch.setattr(verifying, "_build", reordering)
    monkeypatch.setattr(verifying, "norm_limit", lambda *_: None)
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


def test_a_value_at_the_mean_of_whole_numbers_is_judged_at_its_neighbours_scale():
    report = relay.verify(torch.nn.LayerNorm(31), (torch.arange(62.0).view(2, 31),))
    assert report.ok, report
