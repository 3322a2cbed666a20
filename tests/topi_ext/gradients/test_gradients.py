"""The gradients' declarations and converters, against autograd's."""

from functools import partial

import pytest
import torch

from tests.helpers import assert_close, assert_declares, assert_matches_torch, declared, nhwc
from tests.topi_ext.gradients.backward_passes import FAMILIES, with_gradients
from topi_ext import gradients


@pytest.mark.parametrize("family", FAMILIES)
def test_backward_operators(family):
    cases, args = FAMILIES[family]
    assert_matches_torch(lambda *args: {name: case(*args) for name, case in cases.items()}, *args)


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_convolution_in_either_layout_and_at_any_size(layout):
    options = dict(stride=(1, 2), padding=(2, 1), dilation=(2, 1), groups=2)
    held, weight = nhwc if layout == "NHWC" else torch.clone, torch.randn(6, 2, 3, 2)
    x, grad = torch.randn(3, 4, 7, 9), torch.randn(3, 6, 7, 5)
    shapes = [[{7: "h", 3: "n"}.get(size, size) for size in held(t).shape] for t in (grad, x)]
    for_weight = declared(
        partial(gradients.conv_weight, kernel_size=(3, 2), layout=layout, **options),
        *(held(grad), held(x)),
        shapes=shapes,
    )
    for images in (3, 0):
        want = torch.nn.grad.conv2d_weight(x[:images], weight.shape, grad[:images], **options)
        assert_close(for_weight(want, held(grad[:images]), held(x[:images])), want)
    assert_declares(
        partial(gradients.conv_input, input_shape=x.shape, layout=layout, **options),
        lambda *_: held(torch.nn.grad.conv2d_input(x.shape, weight, grad, **options)),
        *(held(grad), weight),
    )


def test_a_weight_gradient_of_millions_of_terms():
    x, grad = torch.rand(48, 2, 256, 256), torch.rand(48, 4, 256, 256)
    want = torch.einsum("nohw,nchw->oc", grad.double(), x.double()).float()[..., None, None]
    for shapes in (None, [("n", 4, "h", "w"), ("n", 2, "h", "w")]):
        declare = partial(gradients.conv_weight, kernel_size=1)
        assert_declares(declare, lambda *_: want, grad, x, shapes=shapes)


def test_a_gradient_of_the_wrong_shape_is_refused():
    with pytest.raises(ValueError, match=r"gradient must be \(1, 3, 3, 2\), not \(1, 4, 3, 2\)"):
        declared(
            partial(gradients.conv_weight, kernel_size=3),
            torch.ones(1, 2, 4, 3),
            torch.ones(1, 2, 5, 5),
        )


@pytest.mark.parametrize(
    ("op", "name"), [("add", "sum"), ("multiply", "prod"), ("maximum", "amax"), ("minimum", "amin")]
)
def test_reindex_reduce_with_ties_zeros_and_dropped_terms(op, name):
    y = torch.randint(-2, 3, (5, 4)).float()
    places = (torch.arange(5)[:, None] + torch.arange(4)).flatten()

    def reduced(y):
        return torch.full((8,), 7.0).scatter_reduce(
            0, places, y.flatten(), name, include_self=False
        )[1:6]

    _, want = with_gradients(reduced, y)
    grad = torch.randn(5, generator=torch.Generator().manual_seed(0))
    declare = partial(gradients.reindex_reduce_input, op=op, indexes=["i0+i1-1"])
    assert_declares(declare, lambda *_: want, grad, y)
