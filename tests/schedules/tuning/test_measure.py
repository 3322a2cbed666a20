import pytest
from tvm import te, tirx

from relay_frontend import autotvm
from schedules.host import threads
from schedules.tuning.measuring.candidate import Contest
from schedules.tuning.measuring.measure import measure, prepare
from schedules.tuning.measuring.stations import Local


def masked(x, sign):
    return te.compute(x.shape, lambda i, j: tirx.Select(j > 0, x[i, j] * sign, -1e9))


def all_nan_on_signed_data(x, sign):
    k = te.reduce_axis((0, x.shape[1]))
    return te.compute(x.shape[:1], lambda i: te.sum(te.sqrt(x[i, k]) * sign, k))


@pytest.mark.parametrize("declare", [masked, all_nan_on_signed_data])
def test_a_candidate_with_the_wrong_sign_is_caught(declare):
    x = te.placeholder((8, 64))
    right, wrong = (autotvm.task.create([x, declare(x, sign)]) for sign in (1.0, -1.0))

    def run(challenger):
        contest = Contest.of(right, [challenger.default], rounds=1)
        return threads.run(lambda: measure(contest, prepare(contest), Local()))

    assert run(right).shape == (2, 1)
    with pytest.raises(ValueError, match="wrong values"):
        run(wrong)
