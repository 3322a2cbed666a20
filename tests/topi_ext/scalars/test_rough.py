"""The rough activations, over all of float32's range."""

import pytest
import torch
import torch.nn.functional as F

from tests.helpers import declared
from topi_ext.tensor.elementwise import elementwise


@pytest.mark.parametrize("name", ["sigmoid", "silu", "gelu"])
def test_each_is_within_its_bound(name):
    large = torch.logspace(-30, 38, 300)
    x = torch.cat([torch.linspace(-100, 100, 20_001), large, -large, torch.tensor([torch.nan])])
    want = getattr(F, name)(x.double())
    got = declared(lambda x: elementwise(x, function=f"rough_{name}", dtype="float32"), x)(x, x)
    scale = want + 1e-33 if name == "sigmoid" else x.abs()
    assert ((got - want).abs() <= 1.1e-4 * scale)[:-1].all() and got[-1].isnan()
