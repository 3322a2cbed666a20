"""im2col, convolution and pooling against PyTorch."""

import pytest
import torch
import torch.nn.functional as F
import tvm
from hypothesis import assume, given
from hypothesis import strategies as st
from tvm import te

import topi_ext
from tests.helpers import assert_close, assert_declares, declared, nhwc, placeholders
from topi_ext.nn import pooling


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


@st.composite
def windows(draw):
    """An image's size, and the options of a window that fits in it."""
    options = dict(stride=draw(pairs(1, 3)), padding=draw(pairs(0, 2)), dilation=draw(pairs(1, 2)))
    kernel, extra = draw(pairs(1, 4)), draw(pairs(0, 12))
    spans = zip(kernel, options["dilation"], options["padding"], extra)
    return [max(d * (k - 1) + 1 - 2 * p, 1) + e for k, d, p, e in spans], kernel, options


layouts = st.sampled_from(["NCHW", "NHWC"])


def laid_out(layout):
    return nhwc if layout == "NHWC" else lambda image: image


def test_a_row_of_im2col_is_channel_then_kernel_row_then_kernel_column():
    x = torch.arange(2 * 4 * 7.0).reshape(1, 2, 4, 7)
    got = declared(lambda x: topi_ext.im2col(x, (2, 3)), x)(torch.empty(1, 12, 15), x)
    for k in range(12):
        c, i, j = k // 6, k // 3 % 2, k % 3
        assert torch.equal(got[0, k], x[0, c, i : i + 3, j : j + 5].flatten())


@given(windows(), st.integers(0, 3), st.integers(1, 9), layouts)
def test_im2col(window, batch, channels, layout):
    size, kernel, options = window
    x = torch.randn(batch, channels, *size)
    assert_declares(
        lambda x: topi_ext.im2col(x, kernel, **options, layout=layout),
        lambda _: F.unfold(x, kernel, **options),
        laid_out(layout)(x),
    )


@given(windows(), st.integers(1, 2), st.integers(1, 4), pairs(1, 40), st.booleans(), layouts)
def test_conv2d(window, batch, groups, channels, has_bias, layout):
    (size, kernel, options), (inputs, outputs) = window, channels
    x, weight = (
        torch.randn(batch, groups * inputs, *size),
        torch.randn(groups * outputs, inputs, *kernel),
    )
    bias = [torch.randn(len(weight))] * has_bias
    assert_declares(
        lambda *tensors: topi_ext.conv2d(*tensors, **options, groups=groups, layout=layout),
        lambda *_: laid_out(layout)(F.conv2d(x, weight, *bias, **options, groups=groups)),
        *(laid_out(layout)(x), weight, *bias),
    )


@given(windows(), st.integers(1, 70), layouts)
def test_depthwise_conv2d(window, channels, layout):
    size, kernel, options = window
    x, weight = torch.randn(2, channels, *size), torch.randn(channels, 1, *kernel)
    assert_declares(
        lambda x, w: topi_ext.conv2d(x, w, **options, groups=channels, layout=layout),
        lambda *_: laid_out(layout)(F.conv2d(x, weight, **options, groups=channels)),
        *(laid_out(layout)(x), weight),
    )


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("padding", ["same", "valid"])
def test_conv2d_with_named_padding(padding):
    assert_declares(
        lambda x, w: topi_ext.conv2d(x, w, padding=padding, dilation=(1, 3)),
        lambda x, w: F.conv2d(x, w, padding=padding, dilation=(1, 3)),
        *(torch.randn(1, 3, 9, 9), torch.randn(5, 3, 4, 2)),
    )


@pytest.mark.parametrize("operator", ["conv2d", "im2col"])
def test_one_kernel_serves_every_size_and_refuses_an_image_that_is_too_small(operator):
    weight = torch.randn(19, 5, 3, 3)
    declare, reference = {
        "conv2d": (
            lambda x, w: topi_ext.conv2d(x, w, stride=2),
            lambda x: F.conv2d(x, weight, stride=2),
        ),
        "im2col": (
            lambda x, _: topi_ext.im2col(x, 3, stride=2),
            lambda x: F.unfold(x, 3, stride=2),
        ),
    }[operator]
    run = declared(declare, torch.empty(0), weight, shapes=[("n", 5, "h", "w")])
    for batch, height, width in [(1, 3, 3), (0, 5, 4), (3, 8, 13), (1, 40, 31)]:
        x = torch.randn(batch, 5, height, width)
        assert_close(run(reference(x), x, weight), reference(x))
    with pytest.raises(ValueError, match="does not fit"):
        run(reference(x)[:, :, :0], x[:, :, :2], weight)


@given(windows(), st.integers(1, 40), st.booleans(), st.booleans(), st.sampled_from([None, 5]))
def test_pooling(window, channels, ceil_mode, count_include_pad, divisor):
    size, kernel, options = window
    stride, padding, dilation = options.values()
    assume(all(2 * p <= k <= n for p, k, n in zip(padding, kernel, size)))
    x = torch.randn(2, channels, *size)
    x[0, 0, 0, 0] = torch.nan
    average = kernel, stride, padding, ceil_mode, count_include_pad, divisor
    assert_declares(lambda x: pooling.avg_pool(x, *average), lambda x: F.avg_pool2d(x, *average), x)
    largest = kernel, stride, padding, dilation, ceil_mode
    assert_declares(
        lambda x: pooling.max_pool(x, *largest, layout="NHWC")[0],
        lambda _: nhwc(F.max_pool2d(x, *largest)),
        nhwc(x),
    )


@given(pairs(1, 20), pairs(1, 9), layouts)
def test_adaptive_pooling(size, output_size, layout):
    x = torch.randn(2, 11, *size)
    assert_declares(
        lambda x: pooling.adaptive_avg_pool(x, output_size, layout),
        lambda _: laid_out(layout)(F.adaptive_avg_pool2d(x, output_size)),
        laid_out(layout)(x),
    )


def test_the_declarations_are_plain_te_that_stock_tvm_compiles():
    x, weight = torch.randn(1, 4, 6, 7), torch.randn(6, 2, 3, 3)
    inputs = placeholders([x, weight])
    function = te.create_prim_func([*inputs, topi_ext.conv2d(*inputs, padding=1, groups=2)])
    out = tvm.runtime.empty((1, 6, 6, 7))
    tvm.compile(function, "llvm")(*(tvm.runtime.tensor(t.numpy()) for t in (x, weight)), out)
    assert_close(out.numpy(), F.conv2d(x, weight, padding=1, groups=2))


@pytest.mark.parametrize(
    ("weight", "options", "message"),
    [
        ((8, 4, 3, 3), dict(groups=2), r"4 input channels.*6 channels in 2 groups \(expected 3\)"),
        ((8, 2, 3, 3), dict(groups=3), "cannot split 6 input and 8 output channels into 3 groups"),
        ((8, 6, 9, 3), {}, r"spans \(9, 3\) does not fit in an image of \(8, 8\)"),
        ((8, 6, 3, 3), dict(stride=0), "stride must be at least 1, but it is 0"),
        ((8, 6, 3, 3), dict(padding=(1, 1, 1)), "padding must be an integer or 2 integers"),
        ((8, 6, 3, 3), dict(padding="same", stride=2), "needs a stride of 1"),
        ((8, 6, 3, 3), dict(layout="CHWN"), "CHWN"),
        ((8, 6, 3), {}, "must have 4 dimensions"),
    ],
)
def test_bad_convolutions_are_refused_with_their_values(weight, options, message):
    with pytest.raises(ValueError, match=message):
        topi_ext.conv2d(te.placeholder((1, 6, 8, 8)), te.placeholder(weight), **options)
