"""Fourier transforms on a GPU: in shared memory, and in global memory at any length."""

import pytest
import torch

from tests.helpers import assert_close
from tests.schedules.cuda.kernels import OnGpu, assert_on_gpu
from tests.topi_ext.tensor import test_fourier as forms


@pytest.mark.parametrize(
    ("form", "shape", "axis"),
    [
        (forms.complex_form, (2, 14, 19), 1),
        (forms.one_sided_form, (3, 134), 1),
        (forms.to_real_form, (2, 2049), 1),
    ],
)
def test_static_lengths(gpu, form, shape, axis):
    declare, reference, count = form(axis)
    assert_on_gpu(gpu, declare, reference, *torch.randn(count, *shape), rule="fourier")


def test_dynamic_lengths(gpu):
    declare, reference, _ = forms.real_form(1)
    kernel = OnGpu(gpu, declare, torch.zeros(1, 1), shapes=[("lines", "length")])
    for shape in [(1, 1), (17, 12), (3, 35), (2, 67), (1, 202)]:
        x = torch.randn(shape)
        assert_close(kernel(reference(x), x), reference(x))
    assert kernel(torch.zeros(2, 0, 4), torch.zeros(0, 4)).shape == (2, 0, 4)
