"""The errors that the narrow benchmarks print."""

import math

import numpy as np
import pytest
import torch

from benchmarks.narrow import agreement, errors


def test_agreement_counts_first_classes_and_measures_all_logits():
    want = np.array([[3, 0], [0, 4]], np.float32)
    got = np.array([[3, 4], [0, 4]], np.float32)
    assert agreement.compare(got, want) == pytest.approx((0.5, 0.8))


def test_the_worst_output_counts_and_nan_is_the_worst():
    expected = (torch.ones(4), torch.ones(4))
    assert errors.of_outputs([np.ones(4), np.full(4, 1.5)], expected) == pytest.approx(0.5)
    assert math.isnan(errors.of_outputs([np.ones(4), np.full(4, np.nan)], expected))


@pytest.mark.parametrize(
    ("shift", "labels", "error"),
    [(1, [1, 2], 0), (6, [1, 2], 1), (0, [1, 3], 0.5), (0, [1], 0.5), (0, [], 1)],
)
def test_a_detection_may_move_a_little_but_not_change_or_go(shift, labels, error):
    boxes = torch.tensor([[0.0, 0, 10, 10], [20, 20, 30, 30]])
    expected = [{"boxes": boxes, "labels": torch.tensor([1, 2])}]
    outputs = [boxes[: len(labels)].numpy() + shift, np.array(labels, np.int64)]
    assert errors.of_outputs(outputs, expected) == error
