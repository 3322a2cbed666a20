"""A refusal speaks of the user's own sizes, and of the remedy that fits."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch.export import Dim
from tvm import relax

import relay_frontend as relay
from tests.helpers import assert_close


def test_a_hand_written_graph_is_pointed_to_register_op():
    builder, x = relax.BlockBuilder(), relax.Var("x", relax.TensorType([4], "float32"))
    with builder.function("main", [x]):
        builder.emit_func_output(builder.emit(relax.op.sort(x)))
    with pytest.raises(relay.UnsupportedOperatorError, match=r"relax\.sort .*; see register_op$"):
        relay.build(builder.get())


def test_a_size_from_data_says_that_it_is_not_broadcast():
    x = torch.tensor([1.0, -1, 2, 3])
    model = relay.compile(lambda x: x[x > 2.5] + x[x > 0], (x,))
    with pytest.raises(
        ValueError, match=r"n0 = 1 \(a size that data decides, which is never broad"
    ):
        model(x)


@pytest.mark.parametrize(
    "shrink",
    [
        lambda x: F.interpolate(x, scale_factor=(0.3, 1)),
        lambda x: F.interpolate(x, size=(math.floor(x.shape[2] / 3.3), 4)),
    ],
    ids=["trunc", "floor"],
)
def test_a_scaled_size_is_checked_under_its_own_name(shrink):
    def function(x):
        return F.conv2d(shrink(x), torch.ones(1, 1, 3, 3))

    model = relay.compile(function, (torch.ones(1, 1, 20, 4),), dynamic_shapes=({2: Dim("h")},))
    assert_close(model(x := torch.randn(1, 1, 10, 4)), function(x))
    with pytest.raises(ValueError, match=r"image of \(int\(.*for h = 9 .* must be at least 10"):
        model(x[:, :, 1:])
