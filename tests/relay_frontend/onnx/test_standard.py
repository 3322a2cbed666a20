"""The standard's node tests: none is wrong, and few are refused."""

import collections

import numpy as np
import pytest

import relay_frontend as relay
from tests import onnx_nodes


@pytest.fixture(scope="module")
def cases():
    return onnx_nodes.all_cases()


def outcomes(cases):
    tally = collections.Counter()
    for case in cases:
        try:
            onnx_nodes.check(case)
            tally["right"] += onnx_nodes.counts_toward_the_aim(case)
        except relay.UnsupportedOperatorError:
            tally["refused"] += onnx_nodes.counts_toward_the_aim(case)
        except Exception as error:
            error.add_note(case.name)
            raise
    return tally


def test_a_sample(cases):
    tally = outcomes(cases[::47])
    assert tally["right"] > 3 * tally["refused"]


def test_them_all(cases):
    apart = (onnx_nodes.ROUNDS_BETWEEN_NODES, *onnx_nodes.EXPECT_ROUNDED_ZEROS)
    tally = outcomes(case for case in cases if case.name not in apart)
    assert tally["right"] >= 0.85 * tally.total()


def test_a_float16_chain_is_within_two_steps_of_one_that_rounds_between_nodes(cases):
    (case,) = (case for case in cases if case.name == onnx_nodes.ROUNDS_BETWEEN_NODES)
    given, (want,) = case.data_sets[0]
    assert (np.abs(relay.compile(case.model)(*given) - want) <= 2 * np.spacing(want)).all()
