"""Compile many samples as one model, and say what became of each."""

import re
from typing import NamedTuple

import torch

from relay_frontend import UnsupportedOperatorError, compile
from tests.helpers import assert_close
from tests.opinfo.unspecified import specified

# "uncaptured" means that `torch.export` itself gives up, so that the sample never reaches us.
OUTCOMES = ("right", "refused", "wrong", "crashed", "uncaptured")


class Verdict(NamedTuple):
    outcome: str
    sample: str
    detail: str = ""


class _Layer(torch.nn.Module):
    def __init__(self, sample):
        super().__init__()
        self._sample = sample

    def forward(self, tensors):
        return self._sample(tensors)


class _Batch(torch.nn.ModuleList):
    """A layer for each sample, so that a refusal says whose it is."""

    def forward(self, inputs):
        return [layer(tensors) for layer, tensors in zip(self, inputs)]


def judge(answered):
    """A verdict for each pair of a sample and PyTorch's answer, in any order."""
    if not answered:
        return []
    samples = [sample for sample, _ in answered]
    inputs = [sample.tensors for sample in samples]
    try:
        results = compile(_Batch(map(_Layer, samples)), (inputs,))(inputs)
    except Exception as error:
        if refused := _refusals(error):
            verdicts = [Verdict("refused", str(samples[i]), why) for i, why in refused.items()]
            return verdicts + judge([pair for i, pair in enumerate(answered) if i not in refused])
        if len(answered) > 1:
            return [verdict for pair in answered for verdict in judge([pair])]
        return [Verdict(_outcome_of(error), str(samples[0]), _brief(error))]
    return [_compared(*pair, got) for pair, got in zip(answered, results, strict=True)]


def _refusals(error):
    operators = error.operators if isinstance(error, UnsupportedOperatorError) else {}
    places = ((layer.partition(".")[0], name) for name in operators for layer in operators[name])
    return {int(layer): name for layer, name in places if layer.isdigit()}


def _outcome_of(error):
    if isinstance(error, UnsupportedOperatorError):
        return "refused"
    if isinstance(error, ValueError) and re.search("in training mode|keeps no state", str(error)):
        return "refused"
    return "uncaptured" if str(error).startswith("cannot capture the model") else "crashed"


def _compared(sample, want, got):
    try:
        assert_close(specified(sample, got), specified(sample, want))
    except AssertionError as error:
        return Verdict("wrong", str(sample), _brief(error))
    return Verdict("right", str(sample))


def _brief(error):
    return " ".join(f"{type(error).__name__}: {error}".split())[:300]
