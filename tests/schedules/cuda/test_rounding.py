"""Long sums, integer overflow and 16-bit floats on a GPU."""

import pytest
import torch

from relay_frontend.runtime.arrays import to_numpy, to_torch
from tests.schedules.cuda import jobs
from tests.schedules.cuda.kernels import OnGpu, assert_on_gpu
from tests.schedules.cuda.test_runtime import saved
from tests.schedules.kernel.passes.test_half_floats import assert_same, every_value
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


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_half_floats(gpu, tmp_path, dtype):
    def function(x, matrix):
        return x.float(), (x.float() * 1.5).to(x.dtype), matrix @ matrix.T

    torch.manual_seed(0)
    x = every_value(dtype)[::7].clone()
    inputs = x, torch.randint(0, 4, (9, 3000)).to(x.dtype)
    path = saved(gpu, tmp_path, function, *inputs)
    (results,) = gpu.run(jobs.call_model, path, [list(map(to_numpy, inputs))])
    for got, want in zip(results, function(*inputs), strict=True):
        assert_same(to_torch(got), want)
