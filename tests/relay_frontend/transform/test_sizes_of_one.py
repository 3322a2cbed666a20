"""Operators that PyTorch traces another way at a size of 1, which must not limit the model."""

import pytest
import torch
import torch.nn.functional as F
from torch.export import Dim

import relay_frontend as relay
from tests.helpers import assert_close


def doubled_in_part(x):
    y = x + 1
    y[:2].mul_(2)
    return y


WEIGHT = torch.randn(3, 4, 1, 3, 1)
FUNCTIONS = {
    "gram": lambda x: x @ x.transpose(-1, -2),
    "in place": doubled_in_part,
    "circular": lambda x: F.pad(x, (1, 1, 0, 1), "circular"),
    "conv3d": lambda x: F.conv3d(x[:, :, None], WEIGHT, padding=(0, 1, 0)),
}


def compiled(function):
    sizes = {0: Dim("n"), 2: Dim("h"), 3: Dim("w")}
    return relay.compile(function, (torch.ones(5, 4, 7, 9),), dynamic_shapes=(sizes,))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_any_size_may_be_one(name):
    model = compiled(FUNCTIONS[name])
    for shape in [(1, 4, 1, 1), (0, 4, 2, 3), (2, 4, 1, 5), (1, 4, 3, 1)]:
        x = torch.randn(shape)
        assert_close(model(x), FUNCTIONS[name](x))


@pytest.mark.parametrize(("mode", "width"), [("circular", 3), ("reflect", 2), ("constant", -3)])
def test_padding_still_refuses_a_size_that_is_too_small(mode, width):
    with pytest.raises(ValueError, match="pad: "):
        compiled(lambda x: F.pad(x, (width, 0, 0, 0), mode))(torch.ones(1, 4, 2, 2))
