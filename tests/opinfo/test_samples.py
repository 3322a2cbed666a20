"""A seeded slice of `python -m tests.opinfo`."""

import pytest
import torch

from tests.opinfo.judging import judge
from tests.opinfo.samples import Sample, samples_of

pytestmark = pytest.mark.filterwarnings("ignore")

SLICE = [
    *("div.floor_rounding", "bitwise_right_shift", "nn.functional.elu", "where", "logspace"),
    *("cumsum", "logsumexp", "topk", "matmul", "roll", "unfold", "gather", "scatter_add"),
    *("nn.functional.pad.reflect", "nn.functional.interpolate.bicubic", "fft.rfft"),
]


def test_a_slice_is_right():
    kinds = {"special": 1, "int64": 1, "corners": 1}
    answered = [pair for name in SLICE for pair in samples_of(name, kinds=kinds)]
    assert {sample.operator for sample, _ in answered} == set(SLICE)
    assert [verdict for verdict in judge(answered) if verdict.outcome != "right"] == []


def test_wrong_and_refused_samples_are_told_from_right_ones():
    x = torch.rand(3)
    calls = [("right", torch.neg, -x), ("refused", torch.digamma, x), ("wrong", torch.neg, x)]
    verdicts = judge([(Sample("", label, f, ((x,), {})), [want]) for label, f, want in calls])
    assert sorted(v.outcome for v in verdicts) == ["refused", "right", "wrong"]
    assert all(verdict.sample.startswith(verdict.outcome) for verdict in verdicts)
