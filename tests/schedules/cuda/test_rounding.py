"""Long sums and integer overflow on a GPU."""

import pytest
import torch

from tests.schedules.cuda.kernels import OnGpu, assert_on_gpu
from tests.schedules.kernel.test_long_sums import COLUMNS, GRAM, SERIAL, assert_exact
from tests.topi_ext.scalars.test_numerics import doubles_are_equal, extremes


@pytest.mark.parametrize(("declare", "reference"), [GRAM, COLUMNS, SERIAL])
def test_a_long_sum(gpu, declare, reference):
    a = torch.full((60_000, 4), 0.1)
    want = reference(a.double())
    assert_exact(OnGpu(gpu, declare, a, shapes=[("k", 4)])(want.float(), a), want)


def test_a_users_integers_wrap(gpu):
    a, b = extremes(torch.int32)
    assert_on_gpu(gpu, doubles_are_equal, lambda a, b: (a * 2 == b * 2).int(), a, b)
