import torch

from tests.helpers import declared
from topi_ext.tensor.selection import sort


def test_any_length_and_span_of_keys_sorts_stably():
    kernel = declared(lambda x: sort(x, 0, False)[1], torch.zeros(1, 2).long(), shapes=[("n", 2)])
    for length in (0, 1, 63, 64, 5000):
        for low, high in ((7, 8), (-3, 3), (-(2**40), 5), (-(2**63), 2**63 - 1)):
            keys = torch.randint(low, high, (length, 2))
            want = keys.argsort(dim=0, stable=True)
            assert torch.equal(kernel(want, keys), want)
