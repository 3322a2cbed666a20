import math

import numpy as np
import pytest

from relay_frontend.accuracy.output_error import OutputError
from relay_frontend.runtime import structure
from relay_frontend.runtime.signature import Signature, TensorInfo

NAN, INF = math.nan, math.inf


def error_of(*samples):
    """Each sample is what a model gave and what it should have, nested alike."""
    flat = [
        [structure.describe(side, lambda x: isinstance(x, np.ndarray)) for side in sample]
        for sample in samples
    ]
    tree, leaves = flat[0][1]
    infos = tuple(TensorInfo(str(i), x.shape, x.dtype.name) for i, x in enumerate(leaves))
    error = OutputError(Signature((), infos, {}, tree))
    for (_, got), (_, want) in flat:
        error.add(got, want)
    return error


@pytest.mark.parametrize(
    ("got", "want", "error"),
    [
        ([3.0, 5], [3.0, 4], 0.2),
        ([3.0, 5, -INF, NAN], [3.0, 4, -INF, NAN], 0.2),
        ([3.0, NAN], [3.0, 4], INF),
        ([3.0, 4], [3.0, INF], INF),
        ([3.0], [3.0, 3], INF),
        ([0.0], [0.0], 0),
        ([1e-9], [0.0], INF),
        ([1, 2, 3, 9], [1, 2, 3, 4], 0.25),
    ],
)
def test_one_output(got, want, error):
    assert error_of((np.array(got), np.array(want))).worst() == pytest.approx(error)


def test_the_worst_float_output_over_all_samples_counts():
    first = np.array([[4.0], [100]]), np.array([[3.0], [100]])
    second = np.array([[4.0], [101]]), np.array([[4.0], [100]])
    samples = [((*got, np.array(1)), (*want, np.array(2))) for got, want in (first, second)]
    assert error_of(*samples).worst() == pytest.approx(0.2)


def detections(places=range(4), **changes):
    found = dict(
        boxes=np.array([[0.0, 0, 10, 10], [0, 0, 10, 11], [50, 50, 60, 60], [5, 5, 5, 9]]),
        labels=np.array([1, 1, 2, 3]),
        scores=np.array([0.9, 0.85, 0.5, 0.2]),
        masks=np.ones((4, 1, 2, 2)),
    )
    for key, change in changes.items():
        found[key][2] += change
    return [{key: values[list(places)] for key, values in found.items()}]


@pytest.mark.parametrize(
    ("got", "share"),
    [
        (detections([3, 1, 2, 0]), 0),
        (detections(boxes=0.3, scores=0.05, masks=0.1), 0),
        (detections([0, 2, 3]), 0.25),
        (detections([0, 1, 2, 3, 3]), 0.2),
        (detections([]), 1),
        (detections(boxes=2), 0.25),
        (detections(labels=1), 0.25),
        (detections(scores=0.2), 0.25),
        (detections(masks=-1), 0.25),
        (detections(boxes=NAN), INF),
    ],
)
def test_detections_lost_or_changed(got, share):
    assert error_of((got, detections())).worst() == share


def test_detections_that_only_move_have_a_distance():
    near, far = (error_of((detections(boxes=by), detections())).distance() for by in (0.1, 0.3))
    assert 0 < near < far
    assert error_of((detections([]), detections([]))).worst() is None
