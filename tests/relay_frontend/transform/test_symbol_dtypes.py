import torch
from torch.export import Dim

from tests.helpers import assert_matches_torch


def test_kernels_that_differ_in_a_symbols_dtype_are_not_shared():
    def filled(x):
        return [torch.full((1,), n, dtype=torch.float32) for n in (x.shape[0] * 3, x.shape[0] / 2)]

    assert_matches_torch(filled, torch.zeros(5), dynamic_shapes=({0: Dim("n")},))
